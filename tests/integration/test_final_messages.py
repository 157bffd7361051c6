"""Every final message of a turn that Autopilot started is posted, and posted once."""

import pytest

from autopilot.agents.claude import executable
from autopilot.agents.protocol import Activity
from autopilot.core import holds
from autopilot.core.issues import conversation, lifecycle
from autopilot.hooks import events
from autopilot.reconciler.passes import run_pass
from autopilot.sessions import event_ingestion
from autopilot.system import tmux
from tests.support.fake_agent import add_issue, begin_turn, complete_turn, get_statuses


def write_final_message(fake_session, text="Findings."):
    fake_session.append_entry("assistant", text, "end_turn")


@pytest.mark.parametrize("pass_between", [True, False])
def test_a_comment_during_the_final_message_does_not_replace_it(home, fake_agents, pass_between):
    issue = add_issue()
    begin_turn(fake_agents, "L1")
    conversation.add_instruction(issue, "One more thing", cause="test")
    run_pass()
    for ending in ({"text": "Findings."}, {}, {"text": "Noted."}):
        assert issue.reload_row().status == "working"
        fake_agents["L1"].advance_phase(**ending)
        if pass_between:
            run_pass()
    assert (get_statuses(), home.list_comments("L1", "briefing")) == (
        ["review"],
        ["Findings.", "Noted."],
    )


def test_a_stop_event_that_is_read_after_the_next_prompt_is_posted_once(home, fake_agents):
    issue = add_issue()
    begin_turn(fake_agents, "L1")
    conversation.add_instruction(issue, "One more thing", cause="test")
    run_pass()
    fake_agents["L1"].advance_phase(text="Findings.")
    (row,) = home.run_sql("DELETE FROM event RETURNING at, session_uid, name, data")
    begin_turn(fake_agents, "L1")
    for _ in range(2):
        home.run_sql(events.INSERT_EVENT, *row)
    complete_turn(fake_agents, "L1", text="Noted.")
    assert home.list_comments("L1", "briefing") == ["Findings.", "Noted."]


@pytest.mark.parametrize("typed_turn_steps", [1, 2])
def test_a_prompt_typed_before_the_pass_does_not_replace_the_briefing(
    home, fake_agents, typed_turn_steps
):
    add_issue()
    begin_turn(fake_agents, "L1")
    (fake_session := fake_agents["L1"]).advance_phase(text="Findings.")
    fake_session.inbox.append("just chatting")
    for _ in range(typed_turn_steps):
        fake_session.advance_phase(text="Chat.")
    assert get_statuses() == ["review"]
    fake_session.advance_phase(text="Chat.")
    assert (get_statuses(), home.list_comments("L1", "briefing")) == (["review"], ["Findings."])


@pytest.mark.parametrize("hook_outlives_process", [False, True])
def test_a_kill_before_the_stop_hook_ends_the_turn_from_the_transcript(
    home, fake_agents, hook_outlives_process
):
    add_issue()
    begin_turn(fake_agents, "L1")
    write_final_message(fake_session := fake_agents["L1"])
    fake_agents.kill_session("L1")
    if hook_outlives_process:
        run_pass(["died"])
        events.append_event(fake_session.uid, "Stop", {"text": "Findings."})
    assert (get_statuses(), fake_agents.launches) == (["review"], ["L1"])
    assert home.list_comments("L1", "briefing") == ["Findings."]


def test_a_killed_task_posts_its_final_message_and_keep_going_decides_after_the_resume(
    home, fake_agents
):
    add_issue(kind="task", directory=str(home.root))
    begin_turn(fake_agents, "L1")
    write_final_message(fake_agents["L1"], "Findings.\n<autopilot-done>")
    fake_agents.kill_session("L1")
    assert (get_statuses(), home.list_comments("L1", "briefing")) == (["working"], ["Findings."])
    complete_turn(fake_agents, "L1")
    assert (get_statuses(), home.list_comments("L1", "briefing")) == (
        ["done"],
        ["Findings.", "Done."],
    )


def test_a_kill_posts_neither_an_earlier_briefing_nor_text_before_a_tool_call(home, fake_agents):
    issue = add_issue()
    complete_turn(fake_agents, "L1")
    conversation.add_instruction(issue, "Again", cause="test")
    run_pass()
    events.append_event(
        fake_agents["L1"].uid, "UserPromptSubmit", {"prompt": fake_agents["L1"].inbox[0]}
    )
    fake_agents.kill_session("L1")
    begin_turn(fake_agents, "L1")
    fake_agents["L1"].append_entry("assistant", "Let me look.", "tool_use")
    fake_agents.kill_session("L1")
    assert (get_statuses(), home.list_comments("L1", "briefing")) == (["working"], ["Done."])


@pytest.mark.parametrize("source", ["transcript", "hook", "both"])
@pytest.mark.parametrize("when", ["before the pass", "before the kill"])
@pytest.mark.parametrize("cause", ["hold", "backlog", "done"])
def test_stopping_a_session_keeps_its_final_message(
    home, fake_agents, monkeypatch, cause, when, source
):
    issue = add_issue()
    begin_turn(fake_agents, "L1")
    conversation.add_instruction(issue, "One more thing", cause="test")
    fake_session = fake_agents["L1"]

    def end_turn(window=None):
        if source != "hook":
            write_final_message(fake_session)
        if source != "transcript":
            events.append_event(fake_session.uid, "Stop", {"text": "Findings."})

    if when == "before the pass":
        end_turn()
    else:
        monkeypatch.setattr(tmux, "terminate_process", end_turn)
    if cause == "hold":
        holds.pause_work("test")
    else:
        lifecycle.move_as_owner("L1", cause, "test")
    run_pass()
    assert home.list_comments("L1", "briefing") == ["Findings."]


def test_a_stop_hook_that_fails_is_no_interruption(home, fake_agents, monkeypatch):
    add_issue()
    begin_turn(fake_agents, "L1")
    write_final_message(fake_agents["L1"])
    event_ingestion.ingest_events()
    fake_agents.advance_clocks(seconds=10)
    monkeypatch.setattr(executable, "get_activity", lambda pid: Activity.IDLE)
    assert (get_statuses(), home.list_comments("L1", "briefing")) == (["review"], ["Findings."])
