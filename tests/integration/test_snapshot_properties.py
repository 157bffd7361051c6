"""Random file, branch and stash operations as turns, and `undo --turn N` for each of them."""

import os
import random
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from autopilot.sessions.snapshots import history
from tests.support.snapshots import prepare_task, read_files, read_git, record_turn, undo_turn

NAMES = (
    *("a", "b.txt", "data.csv", "with space", 'quo"te\\', "new\nline", "-rf", "*", "é", "\udcff"),
    *(".gitmodules", "%.git", ".GIT"),
)
CONTENTS = (b"", b"one\r\ntwo\r\n", b"one\n", b"$Id$\n", b"\0\xff\xfe", b"two\n")
GIT_COMMANDS = (
    "git add -A",
    "git add -A; git commit -m Work",
    "git branch -f wip",
    "git branch -D wip; git branch wip/x",
    "git branch -D wip/x",
    "git switch -f --detach",
    "git switch -fC other",
    "git reset --hard HEAD~",
    "echo $$ >> tracked; git stash",
    "git stash drop",
    "git stash clear",
    "git clean -ffdx",
    "git reflog expire --expire=now --all; git gc --prune=now",
    "git init nested; git -C nested commit --allow-empty -m Nested",
)
# Kills the process at its Nth audit event: each is an open, a listing, a rename or a spawn.
KILLED_SNAPSHOT = """
import itertools, os, signal, sys
from autopilot.models import Workspace
from autopilot.sessions.snapshots import boundaries
workspace, events = Workspace.get(), itertools.count(1)
def count_event(name, arguments):
    if name in ("open", "os.listdir", "os.rename", "subprocess.Popen"):
        if next(events) == int(sys.argv[1]):
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(count_event)
boundaries.record_turn_start(workspace)
"""


def remove_path(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def apply_file_operation(generator, directory):
    path = directory
    for name in generator.choices(NAMES[:3], k=generator.randrange(3)):
        if (path := path / name).is_symlink() or not path.is_dir():
            remove_path(path)
            path.mkdir()
    path /= generator.choice(NAMES)
    operation = generator.choice(("write", "write", "remove", "mkdir", "symlink", "chmod", "edit"))
    if operation in ("chmod", "edit"):
        files = sorted(name for name, (mode, _) in read_files(directory).items() if mode >> 12 == 8)
        for name in generator.sample([n for n in files if ".git/" not in n] or [None], 1):
            if name and operation == "chmod":
                (directory / name).chmod(generator.choice((0o600, 0o755, 0o664, 0o700)))
            elif name:  # neither the size nor the mtime changes
                before = (directory / name).stat()
                (directory / name).write_bytes(generator.randbytes(before.st_size))
                os.utime(directory / name, ns=(before.st_atime_ns, before.st_mtime_ns))
        return
    remove_path(path)
    if operation == "write":
        path.write_bytes(generator.choice(CONTENTS))
    elif operation == "mkdir":
        path.mkdir(generator.choice((0o700, 0o755)))
    elif operation == "symlink":
        path.symlink_to(generator.choice(("a", "..", "missing\udcff")))


def apply_operations(generator, directory):
    for _ in range(6):
        apply_file_operation(generator, directory)
    for command in generator.sample(GIT_COMMANDS, 3):
        with suppress(subprocess.CalledProcessError):  # not every command fits every state
            subprocess.run(command, shell=True, cwd=directory, capture_output=True, check=True)


def create_converting_repository(home):
    """Its configuration would change the bytes of any file that went through `git add`."""
    attributes = "* text eol=crlf ident\n*.txt filter=upper\n"
    repo = home.create_repo(files={".gitignore": "*.csv\n", "tracked": "text\n"})
    (home.user / ".config/git").mkdir(parents=True)
    (home.user / ".config/git/attributes").write_text(attributes)
    (repo / ".gitattributes").write_text(attributes)
    for key, value in (("core.autocrlf", "true"), ("filter.upper.clean", "tr a-z A-Z")):
        home.run_git(repo, "config", "--global", key, value)
    return repo


@pytest.mark.parametrize("seed", range(3))
def test_undo_restores_the_state_before_each_turn_byte_for_byte(home, seed):
    generator, repo = random.Random(seed), create_converting_repository(home)
    workspace, expected = prepare_task(repo), {}
    for number in range(1, 7):
        apply_operations(generator, repo)  # the owner's, between turns
        expected[number] = (read_files(repo), read_git(repo))
        with record_turn(workspace):
            apply_operations(generator, repo)
    for number in generator.sample(sorted(expected), len(expected)):
        before_undo = (read_files(repo), read_git(repo))
        undo_number = undo_turn(workspace, number)
        assert (read_files(repo), read_git(repo)) == expected[number]
        expected[undo_number] = before_undo
    undo_turn(workspace, 7)  # the first undo
    assert (read_files(repo), read_git(repo)) == expected[7]


def test_a_kill_during_a_snapshot_damages_no_earlier_or_later_snapshot(home):
    generator, repo = random.Random(0), create_converting_repository(home)
    workspace, expected = prepare_task(repo), {}
    for number, event_number in enumerate((12, 25, 40, 55, 70, 85), 1):
        for index in range(10):
            (repo / f"file{index}").write_bytes(generator.randbytes(20_000))
        apply_operations(generator, repo)
        expected[number] = (read_files(repo), read_git(repo))
        command = [sys.executable, "-c", KILLED_SNAPSHOT, str(event_number)]
        assert subprocess.run(command).returncode == -signal.SIGKILL
        with record_turn(workspace):
            apply_operations(generator, repo)
    assert [turn.number for turn in history.list_turns(workspace.issue)] == list(expected)
    for number, state in expected.items():
        undo_turn(workspace, number)
        assert (read_files(repo), read_git(repo)) == state
