"""Driving turns without a session, and an independent reading of a workspace's state."""

import os
import stat
import subprocess
from contextlib import contextmanager

from autopilot.sessions import profile
from autopilot.sessions.snapshots import boundaries, undo
from autopilot.sessions.workspaces import preparation
from tests.support.fake_agent import add_issue


def prepare_workspace(**issue_values):
    issue = add_issue("triage", **issue_values)
    workspace = preparation.create_workspace(issue, profile.resolve_profile(issue))
    preparation.prepare_workspace(workspace, profile.resolve_profile(issue))
    return workspace


def prepare_task(directory):
    return prepare_workspace(kind="task", directory=str(directory))


@contextmanager
def record_turn(workspace):
    boundaries.record_turn_start(workspace)
    yield
    boundaries.record_turn_end(workspace)


def run_shell(directory, command):
    subprocess.run(["sh", "-ec", command], cwd=directory, check=True, capture_output=True)


def run_turn(workspace, command):
    with record_turn(workspace):
        run_shell(workspace.path, command)


def undo_turn(workspace, number=None):
    return undo.apply_undo(undo.plan_undo(workspace.issue, number))


def read_files(directory):
    """Path → (mode, content), for everything but the top-level `.git`."""
    entries = {}
    for parent, directory_names, file_names in directory.walk():
        if parent == directory:
            directory_names[:] = [name for name in directory_names if name != ".git"]
        for path in (parent / name for name in directory_names + file_names):
            mode = path.lstat().st_mode
            content = path.read_bytes() if stat.S_ISREG(mode) else None
            entries[str(path.relative_to(directory))] = (
                mode,
                os.readlink(path) if stat.S_ISLNK(mode) else content,
            )
    return entries


def read_git(directory):
    """HEAD, the index, the branches and the stash, and whether all their objects exist."""
    script = """git rev-parse --symbolic-full-name HEAD; git rev-parse HEAD; git ls-files --stage
        git for-each-ref refs/heads; git stash list --format='%H %gs'
        git rev-list --objects --quiet --branches --indexed-objects HEAD \
            $(git stash list --format=%H)"""
    return subprocess.check_output(["sh", "-ec", script], cwd=directory)
