"""Reading and setting a repository's HEAD, local branches and stash."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from autopilot.models import Workspace
from autopilot.models.snapshot import GitState, StashEntry
from autopilot.system import git, process
from autopilot.utils.text import replace_surrogates

_BRANCH_PREFIX = "refs/heads/"


@dataclass(frozen=True)
class GitLocation:
    """Resolved before the first turn, because a session can rewrite the workspace's `.git`."""

    work_tree: Path
    git_directory: Path

    @property
    def common_directory(self) -> Path:
        is_linked = self.git_directory.parent.name == "worktrees"
        return self.git_directory.parents[1] if is_linked else self.git_directory

    def get_main_checkout(self) -> GitLocation:
        return GitLocation(self.work_tree, self.common_directory)

    def _find_top(self) -> Path:
        """A task's `work_tree` can be a subdirectory. Git's listings are then relative to it."""
        checkout = git.find_checkout(self.work_tree)
        is_same = checkout and git.resolve_git_directory(checkout) == self.git_directory
        return checkout if checkout and is_same else self.work_tree

    def try_git(self, *arguments: str, stdin: str = "") -> process.CommandResult:
        if self.git_directory.resolve() != self.git_directory:
            return process.CommandResult(
                128, "", f"{self.git_directory} was replaced with a symlink"
            )
        if git.is_redirected(self.common_directory):
            return process.CommandResult(128, "", f"{self.common_directory}/commondir was changed")
        variables = {
            "GIT_DIR": str(self.git_directory),
            "GIT_COMMON_DIR": str(self.common_directory),
            "GIT_WORK_TREE": str(self._find_top()),
            "GIT_LITERAL_PATHSPECS": "1",
        }
        directory = self.work_tree if self.work_tree.is_dir() else Path("/")
        return git.run_plumbing(directory, arguments, variables, stdin=stdin)

    def run_git(self, *arguments: str, stdin: str = "") -> str:
        result = self.try_git(*arguments, stdin=stdin)
        return git.require_output(result, f"git {arguments[0]} failed in {self.work_tree}")


def read_git_state(location: GitLocation) -> GitState | None:
    """None if git cannot read the repository."""
    fields = "--format=%(objectname) %(refname) %(symref) %(HEAD)"
    result = location.try_git("for-each-ref", fields, _BRANCH_PREFIX, "refs/stash")
    if result.code:
        return None
    head, branches, stash = "", {}, []
    for line in filter(None, result.out.split("\n")):
        commit, name, symbolic_target, head_marker = line.split(" ", 3)
        if name == "refs/stash":
            log = location.try_git("log", "--walk-reflogs", "-z", "--format=%H %gs", name, "--")
            entries = (entry.partition(" ") for entry in log.out.split("\0") if entry)
            stash = [StashEntry(entry_commit, message) for entry_commit, _, message in entries]
        elif not symbolic_target:
            branches[name.removeprefix(_BRANCH_PREFIX)] = commit
            head = name if head_marker == "*" else head
    head = head or location.try_git("symbolic-ref", "--quiet", "HEAD").out.removesuffix("\n")
    head = head or location.try_git("rev-parse", "--verify", "--quiet", "HEAD").out.strip()
    return GitState(head, branches, stash)


def list_branches_in_use_elsewhere(location: GitLocation) -> set[str]:
    """The branches that are checked out in another worktree of the repository."""
    fields = "--format=%(refname:lstrip=2) %(HEAD)%(if)%(worktreepath)%(then)used%(end)"
    is_removed = not location.git_directory.exists()
    reader = location.get_main_checkout() if is_removed else location
    lines = reader.try_git("for-each-ref", fields, _BRANCH_PREFIX).out.split("\n")
    suffixes = ("  used", " *used") if is_removed else ("  used",)
    return {line.partition(" ")[0] for line in lines if line.endswith(suffixes)}


def is_other_issues_branch(workspace: Workspace, name: str) -> bool:
    """Whether the engine creates and deletes the branch `name` for another issue's worktree."""
    others = Workspace.filter(Workspace.issue != workspace.issue_id, root=workspace.root)
    return bool(others.filter(branch=replace_surrogates(name)).exists())


def write_branches(location: GitLocation, branches: Mapping[str, str | None]) -> None:
    """None deletes a branch. Deletions go first, since `a` and `a/b` cannot both exist."""
    deletions = [f"delete {_BRANCH_PREFIX}{n}\n" for n, commit in branches.items() if not commit]
    updates = [f"update {_BRANCH_PREFIX}{n} {commit}\n" for n, commit in branches.items() if commit]
    for commands in filter(None, (deletions, updates)):
        location.run_git("update-ref", "-m", "autopilot undo", "--stdin", stdin="".join(commands))


def write_head(location: GitLocation, head: str) -> None:
    if head.startswith("refs/"):
        location.run_git("symbolic-ref", "HEAD", head)
    else:
        location.run_git("update-ref", "--no-deref", "HEAD", head)


def write_stash(location: GitLocation, entries: Sequence[StashEntry]) -> None:
    location.run_git("update-ref", "-d", "refs/stash")
    for entry in reversed(entries):
        message = entry.message or "autopilot undo"
        location.run_git("update-ref", "--create-reflog", "-m", message, "refs/stash", entry.commit)
