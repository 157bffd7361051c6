"""A session whose workspace or installation has changed under it is relaunched, with a note."""

import shutil
from pathlib import Path

import pytest

from autopilot.core.issues import conversation
from autopilot.jobs.one_shot import perform_workspace_runs
from autopilot.maintenance import doctor
from autopilot.models import Workspace
from autopilot.reconciler import passes
from autopilot.reconciler.attach import get_or_resume_window
from autopilot.reconciler.passes import run_pass
from autopilot.sessions import launch_record
from autopilot.utils import paths
from tests.support.fake_agent import add_issue, begin_turn, complete_turn, get_statuses


def prepare_workspace():
    run_pass()
    perform_workspace_runs()
    return Path(Workspace.get().path)


def get_doctor_details():
    return [check.detail for check in doctor.run_checks() if check.name == "L1" and not check.ok]


@pytest.mark.parametrize("state", ["idle", "running"])
@pytest.mark.parametrize("change", ["get_installation", "get_code_digest", "no record"])
def test_a_session_of_other_code_is_relaunched_in_its_conversation(
    home, fake_agents, monkeypatch, change, state
):
    issue = add_issue()
    (complete_turn if state == "idle" else begin_turn)(fake_agents, "L1")
    previous_session = fake_agents["L1"]
    assert get_doctor_details() == []
    if change == "no record":
        (paths.ensure_session_directory(previous_session.uid) / "launch.json").unlink()
    else:
        value = ("/elsewhere",) if change == "get_installation" else "other"
        monkeypatch.setattr(launch_record, change, lambda: value)
    expected = "another installation" if change == "get_installation" else "another version"
    assert expected in get_doctor_details()[0]
    conversation.add_instruction(issue, "Again", cause="test")
    complete_turn(fake_agents, "L1")
    assert (get_statuses(), fake_agents.launches) == (["review"], ["L1", "L1"])
    assert (fake_agents["L1"].conversation, fake_agents.read_transcripts().count("Again")) == (
        previous_session.conversation,
        1,
    )
    (note,) = home.list_comments("L1", "note")
    assert expected in note
    assert get_doctor_details() == []


def test_a_command_from_another_installation_leaves_the_daemons_sessions(fake_agents, monkeypatch):
    add_issue()
    begin_turn(fake_agents, "L1")
    monkeypatch.setattr(launch_record, "get_installation", lambda: ("/elsewhere",))
    monkeypatch.setattr(passes, "is_daemon_running", lambda: True)
    run_pass()
    assert fake_agents.launches == ["L1"]
    run_pass(in_daemon=True)
    assert fake_agents.launches == ["L1", "L1"]


def test_a_deleted_workspace_is_prepared_again(home, fake_agents):
    home.write_workstream("notes", setup="touch prepared")
    issue = add_issue(workstream="notes")
    path = prepare_workspace()
    complete_turn(fake_agents, "L1")
    shutil.rmtree(path)
    assert "workspace was deleted" in get_doctor_details()[0]
    conversation.add_instruction(issue, "Again", cause="test")
    prepare_workspace()
    complete_turn(fake_agents, "L1")
    assert (get_statuses(), fake_agents.launches) == (["review"], ["L1", "L1"])
    assert (path / "prepared").exists()
    assert "workspace was deleted" in fake_agents.read_transcripts()
    (note,) = home.list_comments("L1", "note")
    assert "created again" in note


def test_setup_that_was_interrupted_in_a_recreated_workspace_runs_again(home, fake_agents):
    home.write_workstream("notes", setup="touch prepared")
    add_issue(workstream="notes")
    path = prepare_workspace()
    begin_turn(fake_agents, "L1")
    shutil.rmtree(path)
    run_pass()
    (path / "partial").mkdir(parents=True)
    prepare_workspace()
    assert (path / "prepared").exists()


@pytest.mark.parametrize("deleted", ["directory", "contents", ".git"])
def test_a_deleted_worktree_returns_on_its_branch_with_its_commits(home, fake_agents, deleted):
    home.write_workstream("code", repo=str(home.create_repo()))
    add_issue(workstream="code")
    path = prepare_workspace()
    begin_turn(fake_agents, "L1")
    home.run_git(path, "commit", "--allow-empty", "-qm", "Work")
    (path / "draft.txt").write_text("uncommitted")
    if deleted == ".git":
        (path / ".git").unlink()
    else:
        shutil.rmtree(path)
    if deleted == "contents":
        (path / ".claude").mkdir(parents=True)
    prepare_workspace()
    complete_turn(fake_agents, "L1")
    assert home.run_git(path, "log", "-1", "--format=%s %D") == "Work HEAD -> claude/l1"
    leftovers = list(path.parent.glob("L1.leftovers-*/draft.txt"))
    assert len(leftovers) == (deleted == ".git")
    assert all(str(file.parent) in home.list_comments("L1", "note")[0] for file in leftovers)


def test_a_replaced_directory_relaunches_the_task_and_a_deleted_one_stops_it(home, fake_agents):
    (directory := home.root / "app").mkdir()
    add_issue(kind="task", directory=str(directory))
    begin_turn(fake_agents, "L1")
    directory.rename(home.root / "old")
    directory.mkdir()
    begin_turn(fake_agents, "L1")
    assert fake_agents.launches == ["L1", "L1"]
    assert "replaced" in home.list_comments("L1", "note")[0]
    shutil.rmtree(directory)
    assert (get_statuses(), fake_agents.list_keys()) == (["triage"], [])
    assert str(directory) in home.list_comments("L1", "note")[1]


def test_attach_creates_a_deleted_workspace_again(fake_agents):
    issue = add_issue()
    complete_turn(fake_agents, "L1")
    shutil.rmtree(path := Path(Workspace.get().path))
    get_or_resume_window(issue)
    assert (path.is_dir(), Workspace.get().state, fake_agents.launches) == (
        True,
        "ready",
        ["L1"] * 2,
    )
