"""What differs between two states of a workspace: the API for `diff`, the board and reports.

`history.list_turns` gives the turn numbers, and `compare_turns` the changes of one turn or all.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import batched, groupby
from pathlib import Path

from autopilot.models import Issue, Workspace
from autopilot.models.session import WorkspaceKind
from autopilot.models.snapshot import GitState, RecordedWorkspace, TurnKind
from autopilot.sessions import upstream
from autopilot.sessions.snapshots import history, recording
from autopilot.sessions.snapshots.scan import list_ancestors
from autopilot.sessions.snapshots.store import Store, escape_path, unescape_path
from autopilot.system import git

_NESTED_GIT_DIRECTORIES = ":(exclude,glob)**/%.git/**"
_SUBMODULE_MODE = "160000"
_SYMLINK_MODE = "120000"


class ChangeKind(StrEnum):
    ADDED = "added"
    MODIFIED = "modified"
    DELETED = "deleted"


@dataclass(frozen=True)
class FileChange:
    path: str  # relative to the workspace; pass it through `format_path` for display
    kind: ChangeKind
    old_object_id: str


@dataclass(frozen=True)
class Comparison:
    """File lists and patches omit the `.git` directories of nested repositories."""

    store: Store
    before: RecordedWorkspace
    after: RecordedWorkspace
    before_tree: str | None = None  # replaces the files of `before`; see `_apply_base_changes`

    def _run_diff(self, *options: str, pathspecs: Sequence[str] = ()) -> str:
        commits = (self.before_tree or self.before.files_commit, self.after.files_commit)
        pathspecs = (*pathspecs, _NESTED_GIT_DIRECTORIES)
        return self.store.run_git("diff-tree", "-r", *options, *commits, "--", *pathspecs)

    def list_file_changes(self) -> list[FileChange]:
        if self.before.files_commit == self.after.files_commit:
            return []
        kinds = {"A": ChangeKind.ADDED, "D": ChangeKind.DELETED}
        fields = self._run_diff("--raw", "-z").split("\0")[:-1]
        changes = [
            FileChange(
                unescape_path(path), kinds.get(header[-1], ChangeKind.MODIFIED), header.split()[2]
            )
            for header, path in batched(fields, 2, strict=True)
        ]
        # A path that one side skipped was neither added nor deleted.
        skipped = self.store.read_skipped_paths(self.before.files_commit)
        skipped |= self.store.read_skipped_paths(self.after.files_commit)
        return [change for change in changes if skipped.isdisjoint(list_ancestors(change.path))]

    def format_patch(self, paths: Sequence[str] | None = None) -> str:
        """A unified diff of `paths`, by default of every changed file."""
        if paths is None:
            paths = [change.path for change in self.list_file_changes()]
        pathspecs = (f":(literal){escape_path(path)}" for path in paths)
        batches = batched(pathspecs, 500, strict=False)
        patch = "\n".join(self._run_diff("--patch", pathspecs=batch) for batch in batches)
        return patch.encode(errors="surrogateescape").decode(errors="replace")

    def list_git_changes(self) -> list[str]:
        """One line for each change to HEAD, a branch or the stash."""
        before, after = self.before.git, self.after.git
        return list(describe_git_changes(before, after)) if before and after else []


def describe_git_changes(before: GitState, after: GitState) -> Iterator[str]:
    if before.head != after.head:
        yield f"HEAD: {_format_head(before.head)} → {_format_head(after.head)}"
    for name in sorted(before.branches | after.branches):
        old, new = before.branches.get(name, ""), after.branches.get(name, "")
        if old != new:
            verb = "moved" if old and new else "deleted" if old else "created"
            commits = " → ".join(commit[:10] for commit in (old, new) if commit)
            yield f"branch {format_path(name)}: {verb} ({commits})"
    for verb, entries, others in (("dropped", before, after), ("added", after, before)):
        for entry in entries.stash:
            if entry not in others.stash:
                yield f"stash: {verb} {format_path(entry.message)}"


def _format_head(head: str) -> str:
    return format_path(head.removeprefix("refs/heads/")) if "/" in head else head[:10] or "none"


def format_path(path: str) -> str:
    """`path` on one line, with control characters and undecodable bytes escaped."""
    return path if path.isprintable() else ascii(path)


def compare_turns(issue: Issue, number: int | None = None) -> list[Comparison]:
    """The changes of turn `number`, or of all turns: one comparison for each directory used.

    A turn that is still running is compared with the workspace as it is now. The changes of all
    turns omit those that a worktree got by merging, or rebasing on, its base branch.
    """
    selected = history.find_turn(issue, number)
    turns = history.list_turns(issue) if number is None else [selected]
    comparisons = []
    for _, group in groupby(turns, lambda turn: turn.before.state.directory):
        directory_turns = list(group)
        first, last = directory_turns[0], directory_turns[-1]
        workspace, after = last.before.workspace, (last.after or last.before).state
        if not last.after and last.kind != TurnKind.REMOVAL and Path(after.directory).is_dir():
            with recording.capture_state(workspace) as current:
                after = current
        comparison = Comparison(recording.get_store(workspace), first.before.state, after)
        if number is None and (merge_base := find_moved_merge_base(workspace, after)):
            comparison = _apply_base_changes(comparison, workspace, merge_base)
        comparisons.append(comparison)
    return comparisons


def find_moved_merge_base(workspace: Workspace, state: RecordedWorkspace) -> str | None:
    """The merge base of a worktree in `state`, unless it is the commit that it started from."""
    head = state.git and state.git.head_commit
    if not (head and workspace.kind == WorkspaceKind.WORKTREE and Path(workspace.root).is_dir()):
        return None
    merge_base = upstream.get_merge_base(workspace, head)
    return None if merge_base == workspace.base else merge_base


def _apply_base_changes(
    comparison: Comparison, workspace: Workspace, merge_base: str
) -> Comparison:
    """Add the base branch's changes to the earlier side, so that they are not listed."""
    root, before = Path(workspace.root), comparison.before
    start = (before.git and before.git.head_commit) or str(workspace.base)
    listing = git.run_git(root, "diff-tree", "-r", "--raw", "-z", start, merge_base)
    entries = []
    for header, path in batched(listing.split("\0")[:-1], 2, strict=True):
        old_mode, mode, _, object_id, _ = header.removeprefix(":").split()
        if _SUBMODULE_MODE not in (old_mode, mode):
            name = escape_path(path, is_symlink=mode == _SYMLINK_MODE)
            entries.append(f"{mode} {object_id}\t{name}\0")  # mode 0 removes the entry
    store = replace(comparison.store, alternate=git.get_common_directory(root) / "objects")
    tree = store.edit_tree(before.files_commit, "".join(entries))
    return replace(comparison, store=store, before_tree=tree)
