"""Checks on shell commands that run outside the sandbox."""

import re
from itertools import pairwise
lazy import shlex

_READ_ONLY_GH = {
    "pr": ("view", "list", "diff", "checks", "status"),
    "issue": ("view", "list", "status"),
    "run": ("view", "list"),
    "workflow": ("view", "list"),
    "release": ("view", "list"),
    "label": ("list",),
}
_QUOTED = r"""'[^']*'|"[^"$`\\]*\""""


def split_simple_command(command: str) -> list[str]:
    """Return the words of `command`, or an empty list if it chains, substitutes or redirects."""
    if "\0" in command or re.search(r"""[;&|<>()$`\\\n'"]""", re.sub(_QUOTED, "", command)):
        return []
    return shlex.split(command)


def could_print_token(words: list[str]) -> bool:
    """`gh auth` prints its token, and `--jq` can encode GH_TOKEN so that redaction misses it."""
    if words[0].rpartition("/")[2] != "gh":
        return False
    has_filter = any(re.match(r"--jq|-[a-zA-Z]*q", word) for word in words)
    reads_environment = has_filter and any(re.search(r"env\b|\$ENV", word) for word in words)
    return reads_environment or words[1:2] in (["auth"], ["config"])


def is_read_only_gh(words: list[str], repository: str) -> bool:
    """Whether the command only reads, and only from `repository`, which is `owner/name`."""
    if not repository or words[0] != "gh" or len(words) < 3 or could_print_token(words):
        return False
    if words[1] == "api":
        return _is_plain_get(words[2:], repository)
    if words[2] not in _READ_ONLY_GH.get(words[1], ()):
        return False
    repository_options = {"-R", "--repo", f"--repo={repository}"}
    for previous, word in pairwise(words[2:]):
        if previous in ("-R", "--repo") and word != repository:
            return False
        changes_target = re.match(
            r"--web|--repo|-[a-zA-Z]*[wR]|.*://|.*/.*#|.*repo:", word, re.DOTALL
        )
        if changes_target and not (
            word in repository_options or _is_repository_url(word, repository)
        ):
            return False
    return True


def _is_repository_url(word: str, repository: str) -> bool:
    pattern = rf"https://github\.com/{re.escape(repository)}/(pull|issues)/[0-9]+"
    return bool(re.fullmatch(pattern, word))


def _is_plain_get(words: list[str], repository: str) -> bool:
    """Any field or method makes `gh api` write, so only the options that shape output pass."""
    remaining, paths = list(words), []
    while remaining:
        word = remaining.pop(0)
        if word in ("--jq", "-q"):
            del remaining[:1]
        elif word not in ("--paginate", "--slurp"):
            paths.append(word)
    repository_pattern = rf"/?repos/({re.escape(repository)}|\{{owner\}}/\{{repo\}})"
    resource_pattern = (
        r"/(pulls|issues|commits|check-runs|check-suites|actions/(runs|jobs)|contents|releases)"
    )
    path = paths[0] if len(paths) == 1 else ""
    return ".." not in path and bool(
        re.fullmatch(rf"{repository_pattern}{resource_pattern}([/?][\w/?&=.,-]*)?", path)
    )
