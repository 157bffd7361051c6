"""Plain text from a terminal screen that tmux captured with its escape sequences."""

import re

_STYLE_SEQUENCE = re.compile(r"\x1b\[[0-9;:]*m|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)")


def strip_styles(screen: str) -> str:
    return _STYLE_SEQUENCE.sub("", screen)


def extract_excerpt(screen: str, line_count: int = 25) -> str:
    """Return the last `line_count` lines that are neither blank nor horizontal rules."""
    lines = [line.rstrip() for line in strip_styles(screen).split("\n") if line.strip(" ─▔")]
    return "\n".join(lines[-line_count:])
