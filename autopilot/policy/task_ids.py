"""The limits on a task's id, rank and title."""

import re

MAX_RANK = 1_000_000
TITLE_LENGTH = 60  # characters, for a title derived from the prompt


def parse_id(text: object) -> str:
    """Validate a task id, which becomes a tmux window name and a path component."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,63}", task_id := str(text).strip()):
        raise ValueError(
            f"{task_id[:80]!r} is not an id; use up to 64 lower-case letters, digits and dashes"
        )
    return task_id
