"""The push policy: which branches may be pushed."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

REPOSITORY = r"[A-Za-z0-9][\w-]*/(?!\.\.?$)[\w.-]+"
_FORBIDDEN_BRANCHES = ("main", "master", "head", "release/*")
_GIT_URL = re.compile(
    rf"(?:[a-z+]+://)?(?:[^@/]+@)?(?P<host>[\w.-]+)(?::\d+/|[:/]|:/)(?P<repo>{REPOSITORY})",
    re.ASCII,
)
# Ruleset rule types that restrict who may write. Other types, such as commit message patterns,
# often cover every branch, and GitHub enforces them on the push itself.
_PROTECTING_RULES = {
    *("creation", "update", "pull_request", "merge_queue"),
    *("required_status_checks", "required_deployments"),
}


@dataclass(frozen=True)
class PullRequestHead:
    is_open: bool
    head_repo: str | None  # None once a fork has been deleted
    head_branch: str


@dataclass(frozen=True)
class RemoteState:
    """The state of the repository and the branch on GitHub."""

    repo: str
    default_branch: str
    is_fork: bool = False
    protected: bool = False  # by a classic rule; rulesets are judged by `rules`
    rules: tuple[str, ...] = ()
    pull: PullRequestHead | None = None  # the pull request whose head is to be pushed
    head: str | None = None  # the branch's commit, if it exists
    is_writable: bool = True  # False if it is archived, or the account has no write access


def parse_repository(address: str, host: str) -> str | None:
    """Return the `owner/name` in a git URL on `host`, or on an SSH alias such as `HOST-work`."""
    match = _GIT_URL.fullmatch(address.removesuffix("/").removesuffix(".git"))
    hosts = rf"(?:ssh\.|www\.)?{re.escape(host)}(?:-[\w-]+)?"
    return match["repo"] if match and re.fullmatch(hosts, match["host"], re.IGNORECASE) else None


def get_branch_name_refusal(branch: str, allowed: str = "*") -> str | None:
    """Return why the name `branch` may not be pushed, or None. `*` in `allowed` matches slashes."""
    parts = branch.split("/")
    if (
        not re.fullmatch(r"[A-Za-z0-9._/-]{1,200}", branch)
        or branch.startswith(("-", "refs/"))
        or ".." in branch
        or any(not part or part[0] == "." or part.endswith((".", ".lock")) for part in parts)
    ):
        return f"{branch!r} is not a plain branch name; use letters, digits and . _ / -"
    if any(fnmatchcase(branch.lower(), pattern) for pattern in _FORBIDDEN_BRANCHES):
        return f"{branch} is never pushed; work on a branch of the issue's own"
    if not fnmatchcase(branch, allowed):
        return f"{branch} is outside {allowed}, which is all that this work may push"
    return None


def get_push_refusal(repo: str, branch: str, remote: RemoteState) -> str | None:
    """Return why `branch` may not be pushed given `remote`, or None."""
    if remote.repo.lower() != repo.lower():
        return f"{repo} has moved to {remote.repo}; correct the checkout's origin"
    if not remote.is_writable:
        return f"{repo} is archived, or the GitHub token's account cannot write to it"
    if branch.lower() == remote.default_branch.lower():
        return f"{branch} is the default branch of {repo}, and is never pushed"
    if remote.protected or _PROTECTING_RULES.intersection(remote.rules):
        return f"{branch} is protected on {repo}, and is never pushed"
    if not (pull := remote.pull):
        return f"{repo} is a fork, and forks are never pushed to" if remote.is_fork else None
    if (pull.head_repo or "").lower() != repo.lower():
        return "the pull request comes from a fork, and forks are never pushed to"
    if pull.head_branch != branch:
        return f"the pull request's branch is not {branch}"
    return None if pull.is_open else "the pull request is closed"
