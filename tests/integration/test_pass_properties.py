"""Random owner moves, hook events, kills and passes preserve the pass's invariants."""

import random
from collections import Counter

import pytest

from autopilot.core import holds
from autopilot.core.issues import conversation, lifecycle
from autopilot.jobs.one_shot import perform_workspace_runs
from autopilot.models import OWNER, Comment, History, Issue, Session, Workspace
from autopilot.models.issue import STATUSES
from autopilot.reconciler.passes import preview_pass, run_pass

SLOT_COUNT = 2


def run_checked_pass(fake_agents):
    result = run_pass()
    assert result.errors == []
    assert preview_pass() == []
    assert max(Counter(fake_agents.list_keys()).values(), default=0) <= 1
    running = [session.issue for session in Session.filter(our_turn=True)]
    answered = [issue for issue in running if Comment.filter(issue=issue, kind="briefing").exists()]
    assert len(running) <= SLOT_COUNT + bool(answered)  # only a reply may take the spare slot


def apply_random_event(rng, fake_agents, step):
    issue = rng.choice(list(Issue.select()))
    fake_session = rng.choice([*fake_agents.alive.values()] or [None])
    match rng.choices(
        ["move", "start", "comment", "route", "hook", "type", "kill", "limit", "hold", "work"],
        (2, 2, 3, 1, 14, 1, 1, 0.3, 1, 1),
    )[0]:
        case "move":
            lifecycle.move_as_owner(issue.key, rng.choice(STATUSES), "test")
        case "start":
            lifecycle.move_as_owner(issue.key, "start", "test")
        case "comment":
            conversation.add_instruction(issue, f"comment {step};", cause="test")
        case "route":
            lifecycle.set_workstream(issue, rng.choice("ab"), actor=OWNER, cause="test")
        case "hook" if fake_session:
            fake_session.advance_phase()
        case "type" if fake_session:
            fake_session.inbox.append("typed by the owner")
        case "kill" if fake_session:
            fake_agents.kill_session(fake_session.key)
        case "limit" if fake_session and fake_session.phase == "busy":
            fake_session.fail_turn("usage limit reached", "rate_limit")
        case "hold":
            rng.choice([holds.pause_work, holds.resume_work, holds.resume_work])("test")
        case "work":
            perform_workspace_runs()
            fake_agents.advance_clocks(seconds=rng.choice([1, 400]))


@pytest.mark.parametrize("seed", range(4))
def test_no_transition_is_illegal_and_no_action_is_duplicated_or_left(home, fake_agents, seed):
    rng = random.Random(seed)
    home.update_settings(max_parallel_sessions=SLOT_COUNT, max_idle_sessions=1)
    home.write_workstream("a")
    home.write_workstream("b")
    for number in range(6):
        task = {"kind": "task", "directory": str(home.root)} if number > 3 else {}
        lifecycle.create_issue(f"Issue {number}", status="start", actor=OWNER, cause="test", **task)
    for step in range(300):
        apply_random_event(rng, fake_agents, step)
        if rng.random() < 0.5:
            run_checked_pass(fake_agents)

    machines = {table.machine.kind: table.machine for table in (Issue, Session, Comment, Workspace)}
    states = {}
    for row in History.filter(History.kind.in_(list(machines))).order_by(History.id):
        assert row.from_state == states.get((row.kind, row.subject_id))
        assert machines[row.kind].allows_transition(row.from_state, row.to_state, row.actor)
        states[row.kind, row.subject_id] = row.to_state
    transcripts = fake_agents.read_transcripts()
    for comment in Comment.filter(kind="instruction"):
        assert transcripts.count(comment.uid) <= 1
        assert comment.state != "delivered" or comment.uid in transcripts
    assert Comment.filter(kind="briefing").count() > 3
