"""An issue whose briefings a program answers in the owner's name is paused."""

import pytest

from autopilot.core.issues import conversation, lifecycle
from autopilot.models.notification import Notification
from autopilot.reconciler.passes import run_pass
from tests.support.fake_agent import add_issue, begin_turn, complete_turn, get_statuses


def send_comment(issue):
    conversation.add_instruction(issue, "Thanks", cause="a comment in Linear")


def move_to_start(issue):
    lifecycle.move_as_owner(issue.key, "start", "moved in Linear")


def count_exchanges(fake_agents, issue, reply=send_comment, interval=1, limit=45):
    """Reply to each briefing after `interval` seconds, until the issue no longer starts."""
    for count in range(limit):
        if get_statuses() != ["working"]:
            return count
        complete_turn(fake_agents, "L1")
        fake_agents.advance_clocks(seconds=interval)
        reply(issue)
    return limit


@pytest.mark.parametrize(("interval", "expected"), [(1, 12), (10, 40), (20, 45)])
def test_only_a_rate_above_a_limit_pauses_the_issue(fake_agents, interval, expected):
    assert count_exchanges(fake_agents, add_issue(), interval=interval) == expected


def test_a_paused_issue_notifies_keeps_comments_and_resumes_on_start(home, fake_agents):
    home.update_settings(webhook_url="http://127.0.0.1:9/")
    count_exchanges(fake_agents, issue := add_issue())
    fake_agents.advance_clocks(hours=1)
    conversation.add_instruction(issue, "While paused", cause="test")
    conversation.add_news(issue, "A reply came", source="watcher")
    assert (get_statuses(), fake_agents["L1"].inbox) == (["review"], [])
    (note,) = home.list_comments("L1", "note")
    assert "autopilot start L1" in note
    assert [row.title for row in Notification.select()] == ["Paused: Work"]
    move_to_start(issue)
    complete_turn(fake_agents, "L1")
    assert fake_agents.read_transcripts().count("While paused") == 1
    send_comment(issue)
    assert get_statuses() == ["working"]


def test_a_program_that_moves_the_issue_to_start_is_delayed(fake_agents):
    count_exchanges(fake_agents, issue := add_issue(), move_to_start)
    move_to_start(issue)
    assert count_exchanges(fake_agents, issue, move_to_start) == 12
    move_to_start(issue)
    assert get_statuses() == ["start"]
    fake_agents.advance_clocks(minutes=6)
    assert get_statuses() == ["working"]


def test_a_loop_that_never_lets_the_issue_leave_working_is_paused(home, fake_agents):
    issue = add_issue()
    begin_turn(fake_agents, "L1")
    for _ in range(14):
        send_comment(issue)
        run_pass()
        fake_agents["L1"].advance_phase()
        fake_agents["L1"].advance_phase()
    assert (get_statuses(), issue.reload_row().outcome) == (["review"], "paused")
