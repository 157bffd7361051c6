"""Which notifications are sent, merged and held. A webhook stands for every channel."""

import os
import pty

import pytest

from autopilot.control.daily_report import send_due_report
from autopilot.core.issues import conversation, lifecycle
from autopilot.core.notifications import jobs, presence
from autopilot.system import tmux
from autopilot.utils import clock, paths
from tests.support.chats import open_chat, pair_in_process, step_loops
from tests.support.fake_agent import add_issue
from tests.support.maintenance import WebhookReceiver


@pytest.fixture
def receive_posts(home, fake_agents):
    """Return a function that advances the clocks, and returns the new posts' titles."""
    with WebhookReceiver() as receiver:
        home.update_settings(webhook_url=receiver.url)

        def receive_new_posts(**duration):
            count = len(receiver.posts)
            fake_agents.advance_clocks(**duration)
            send_due_report()
            jobs.LOOPS[0].step()
            return [post["title"] for post in receiver.posts[count:]]

        yield receive_new_posts


def post_briefing(issue=None):
    conversation.post_comment(issue := issue or add_issue("review"), "briefing", "It is ready.")
    return issue


def file_issue(priority=3):
    return lifecycle.create_issue("Mail", actor="signal:mail", cause="test", priority=priority)


def format_time_in(hours):
    return f"{(clock.now().hour + hours) % 24:02}:00"


def test_an_issue_that_is_being_viewed_does_not_notify(receive_posts):
    presence.record_view(issue := post_briefing())
    assert receive_posts() == []
    post_briefing(issue)
    assert len(receive_posts(seconds=presence.VIEW_SECONDS + 1)) == 1


def test_an_attached_terminal_reports_input_for_its_own_session_only(home):
    script = paths.ensure_session_directory(uid := "0" * 36) / "launch.sh"
    script.write_text("#!/bin/sh\nexec cat\n")
    script.chmod(0o700)
    tmux.spawn_window("L1", script, home.env)
    assert tmux.get_last_input_time(uid) == 0
    reader, terminal = pty.openpty()
    command = ["/usr/bin/env", "TERM=xterm", *tmux.build_attach_command(tmux.list_windows()[0])]
    home.spawn_process(*command, stdin=terminal, stdout=terminal)
    input_time = home.wait_until(lambda: tmux.get_last_input_time(uid))
    assert abs(input_time - clock.now().timestamp()) < 60
    assert tmux.get_last_input_time("1" * 36) == 0
    os.close(reader)
    os.close(terminal)


def test_a_burst_is_one_message_and_so_is_each_further_minute_of_it(receive_posts):
    for _ in range(20):
        post_briefing()
    assert receive_posts() == ["20 notifications"]
    for _ in range(6):
        issue = post_briefing()
        assert receive_posts(seconds=1) == []
    lifecycle.move_as_owner(issue.key, "done", "on the board")
    file_issue(priority=1)
    assert receive_posts() == ["L27 Urgent: Mail"]
    assert receive_posts(minutes=1) == ["5 notifications"]


def test_a_briefing_that_was_asked_for_in_a_chat_is_not_held_by_a_burst(home, receive_posts):
    with open_chat(home, "telegram") as chat:
        pair_in_process(chat)
        issues = [post_briefing() for _ in range(4)]
        assert list(step_loops(chat).buttons) == ["L1", "L2", "L3", "L4"]
        chat.send_text("start L2")
        step_loops(chat)
        post_briefing(issues[1])
        assert step_loops(chat).text.startswith("L2 Briefing")


def test_new_issues_come_as_one_summary_of_those_still_in_triage(receive_posts):
    issues = [file_issue() for _ in range(38)]
    assert receive_posts() == []
    lifecycle.move_as_owner(issues[0].key, "canceled", "on the board")
    assert receive_posts(minutes=1) == ["37 new issues"]
    file_issue()
    assert receive_posts() + receive_posts(minutes=10) == []
    assert receive_posts(minutes=6) == ["1 new issue"]


def test_only_urgent_issues_break_quiet_hours(home, receive_posts):
    home.update_settings(quiet_hours=f"{format_time_in(-1)}-{format_time_in(2)}")
    post_briefing()
    file_issue()
    file_issue(priority=1)
    assert receive_posts() + receive_posts(minutes=30) == ["L3 Urgent: Mail"]
    assert sorted(title[:11] for title in receive_posts(hours=2)) == ["1 new issue", "L1 Briefing"]


def test_notify_events_selects_events_and_rejects_unknown_ones(home, receive_posts):
    home.update_settings(notify_events=["urgent"])
    post_briefing()
    file_issue(priority=1)
    assert receive_posts() == ["L2 Urgent: Mail"]
    result = home.run_cli("config", "set", "notify_events", "breifing", code=None)
    assert "'breifing' is not one of" in result.stderr


def test_the_report_is_sent_once_a_day_and_once_after_days_of_sleep(home, receive_posts):
    home.update_settings(report_at=format_time_in(2))
    assert receive_posts() == []
    assert receive_posts(hours=2) + receive_posts(hours=12) == ["Report"]
    assert receive_posts(days=3) + receive_posts(minutes=1) == ["Report"]
