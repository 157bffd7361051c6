"""Versions of Claude Code and SQLite, and a Claude Code whose hooks or transcripts have changed."""

import json
import sqlite3

import pytest

from autopilot.agents.claude.agent import ClaudeAgent
from autopilot.core import holds
from autopilot.core.issues import conversation
from autopilot.maintenance import doctor
from autopilot.models import Issue
from autopilot.reconciler import planning
from autopilot.reconciler.jobs import check_agent_recovery
from autopilot.reconciler.passes import run_pass
from autopilot.utils import clock
from autopilot.utils.errors import AutopilotError
from tests.support.fake_agent import FakeSession, add_issue, complete_turn
from tests.support.home import CLAUDE


def install_version(home, version):
    program = home.bin / "versioned-claude"
    program.write_text(f'#!/bin/sh\necho "{version} (Claude Code)"\n')
    program.chmod(0o755)
    home.update_settings(claude=str(program))


def add_task(home, name):
    (directory := home.root / name).mkdir()
    return add_issue(kind="task", directory=str(directory))


def get_health_issues():
    return list(Issue.filter(signal="health"))


def get_version_check(name):
    checks = doctor.run_checks(quick=False)
    return next(check for check in checks if check.name == f"{name} version")


def write_unknown_entry(fake_session, kind, content, *details, **extra_fields):
    entry = {"record": kind, "payload": content, "time": clock.format_timestamp(clock.now())}
    with fake_session.transcript.open("a") as file:
        file.write(json.dumps(entry) + "\n")


def run_sessions(fake_agents, *, round_count):
    for _ in range(round_count):
        for _ in range(4):
            run_pass()
            for fake_session in list(fake_agents.alive.values()):
                fake_session.advance_phase()
        run_pass()
        fake_agents.advance_clocks(seconds=planning.DELIVERY_TIMEOUT_SECONDS + 1)
    run_pass()


def assert_held_without_retries(fake_agents, tasks, symptom):
    (issue,) = get_health_issues()
    assert symptom in issue.title
    for text in ("Installed: 9.0.0", f"claude install {ClaudeAgent.versions.tested}"):
        assert text in issue.description
    assert {(task.reload_row().status, task.reload_row().attempts) for task in tasks} == {
        ("working", 0)
    }
    assert fake_agents.list_keys() == []
    return issue


def test_the_tested_version_is_the_one_that_the_tests_run(home):
    assert ClaudeAgent().read_version(str(CLAUDE)) == ClaudeAgent.versions.tested


def test_an_old_version_starts_nothing_until_it_is_updated(home, fake_agents):
    install_version(home, "2.1.99")
    add_issue()
    run_pass()
    run_pass()
    (issue,) = get_health_issues()
    assert (fake_agents.launches, "Installed: 2.1.99" in issue.description) == ([], True)
    assert not get_version_check("Claude Code").ok
    install_version(home, "2.10.0")
    run_pass()
    assert (fake_agents.launches, issue.reload_row().status) == (["L1"], "done")
    assert get_version_check("Claude Code").ok


def test_silent_hooks_open_one_issue_and_spend_no_retry(home, fake_agents):
    install_version(home, "9.0.0")
    tasks = [add_task(home, name) for name in "ab"]
    for _ in range(4):
        run_pass()
        fake_agents.advance_clocks(seconds=planning.START_TIMEOUT_SECONDS + 1)
    issue = assert_held_without_retries(fake_agents, tasks, "hooks reported nothing")
    assert len(fake_agents.launches) == 2
    holds.resume_work("test")
    check_agent_recovery()
    assert issue.reload_row().is_open
    complete_turn(fake_agents, "L1")
    check_agent_recovery()
    assert (tasks[0].reload_row().status, issue.reload_row().status) == ("done", "done")


def test_a_dialog_before_the_first_prompt_is_no_incompatibility(home, fake_agents):
    issue = add_issue()
    run_pass()
    fake_agents["L1"].screen = "Do you trust this directory?"
    fake_agents.advance_clocks(seconds=planning.START_TIMEOUT_SECONDS + 1)
    run_pass()
    assert (issue.reload_row().status, get_health_issues()) == ("triage", [])


def test_an_unknown_transcript_format_opens_one_issue_and_spends_no_retry(
    home, fake_agents, monkeypatch
):
    install_version(home, "9.0.0")
    tasks = [add_task(home, name) for name in "ab"]
    with monkeypatch.context() as patch:
        patch.setattr(FakeSession, "append_entry", write_unknown_entry)
        run_sessions(fake_agents, round_count=3)
    issue = assert_held_without_retries(fake_agents, tasks, "transcript was not understood")
    assert len(fake_agents.launches) == 2
    install_version(home, ClaudeAgent.versions.tested)
    run_sessions(fake_agents, round_count=2)
    assert {row.reload_row().status for row in (*tasks, issue)} == {"done"}


def test_a_format_that_changes_in_mid_conversation_is_detected(home, fake_agents, monkeypatch):
    install_version(home, "9.0.0")
    issue = add_issue()
    complete_turn(fake_agents, "L1")
    monkeypatch.setattr(FakeSession, "append_entry", write_unknown_entry)
    conversation.add_instruction(issue, "More", cause="test")
    run_sessions(fake_agents, round_count=4)
    assert_held_without_retries(fake_agents, [issue], "transcript was not understood")
    assert len(fake_agents.launches) == 2


def test_the_real_cli_with_hooks_disabled_is_held_and_later_resumes_its_conversation(
    home, monkeypatch
):
    """The wrapper removes the hooks from the session's settings, as managed settings would."""
    wrapper = home.bin / "claude-without-hooks"
    wrapper.write_text(
        '#!/bin/sh\n[ "$1" = --settings ] && echo \'{"disableAllHooks": true}\' > "$2"\n'
        f'exec {CLAUDE} "$@"\n'
    )
    wrapper.chmod(0o755)
    home.update_settings(claude=str(wrapper))
    issue = add_issue()
    run_pass()
    conversation_id = home.get_session("L1", "conversation")
    home.wait_until(
        lambda: any(
            '"type":"assistant"' in path.read_text()
            for path in home.claude_config.glob(f"projects/*/{conversation_id}.jsonl")
        )
    )
    with monkeypatch.context() as patch:
        patch.setattr(planning, "START_TIMEOUT_SECONDS", 0)
        run_pass()
    (health_issue,) = get_health_issues()
    assert f"Installed: {ClaudeAgent.versions.tested}" in health_issue.description
    assert (issue.reload_row().status, home.list_panes()) == ("working", {})
    home.update_settings(claude=str(CLAUDE))
    holds.resume_work("test")
    home.wait_until(lambda: run_pass() and home.list_comments("L1", "briefing"))
    assert home.get_session("L1", "conversation") == conversation_id


def test_an_old_sqlite_is_refused_before_a_database_is_created(home, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.31.1")
    with pytest.raises(AutopilotError, match=r"SQLite 3\.31\.1, and Autopilot needs 3\.3"):
        add_issue()
    assert not (home.path / ".state/autopilot.db").exists()
    assert not get_version_check("SQLite").ok
