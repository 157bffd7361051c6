import json
from enum import StrEnum
from typing import Any

import msgspec
import peewee as pw

from autopilot.models.database import Table
from autopilot.models.fields import EnumField, TimeField
from autopilot.models.issue import Issue
from autopilot.models.session import Workspace


class TurnKind(StrEnum):
    SESSION = "session"
    UNDO = "undo"
    REMOVAL = "removal"


class SnapshotPhase(StrEnum):
    BEFORE = "before"
    AFTER = "after"


class StashEntry(msgspec.Struct, frozen=True):
    commit: str
    message: str


class GitState(msgspec.Struct):
    head: str  # a full ref name, or a commit if HEAD is detached
    branches: dict[str, str]  # short name → commit
    stash: list[StashEntry]  # newest first

    @property
    def head_commit(self) -> str | None:
        """None on an unborn branch."""
        if self.head.startswith("refs/"):
            return self.branches.get(self.head.removeprefix("refs/heads/"))
        return self.head


class RecordedWorkspace(msgspec.Struct):
    """Each `*_commit` is in the snapshot store, not in the owner's repository."""

    directory: str
    files_commit: str
    git_directory: str | None = None
    checkout_commit: str | None = None  # HEAD, the index, a merge or rebase in progress
    repository_commit: str | None = None  # the rest of the git directory; None if over the limit
    git: GitState | None = None

    def has_same_content(self, other: RecordedWorkspace) -> bool:
        """The index is not compared, because `git status` rewrites it."""
        return (self.files_commit, self.git) == (other.files_commit, other.git)

    def list_commits(self) -> list[str]:
        return list(filter(None, (self.files_commit, self.checkout_commit, self.repository_commit)))


class _StateField(pw.TextField):
    """Through `json`, because msgspec rejects the surrogates of a name that is not UTF-8."""

    def db_value(self, value: Any) -> str:
        return json.dumps(value, default=msgspec.structs.asdict)

    def python_value(self, value: str) -> RecordedWorkspace:
        fields = json.loads(value)
        if git := fields["git"]:
            stash = [StashEntry(**entry) for entry in git["stash"]]
            fields["git"] = GitState(git["head"], git["branches"], stash)
        return RecordedWorkspace(**fields)


class Snapshot(Table):
    issue = pw.ForeignKeyField(Issue)
    issue_id: int
    workspace = pw.ForeignKeyField(Workspace)
    workspace_id: int
    at = TimeField()
    turn = pw.IntegerField()
    kind = EnumField(TurnKind)
    phase = EnumField(SnapshotPhase)
    is_pristine = pw.BooleanField(default=False)  # a new worktree, after `copy:` and `setup:`
    state: RecordedWorkspace = _StateField()  # type: ignore[assignment]

    class Meta:
        table_name = "snapshot"
