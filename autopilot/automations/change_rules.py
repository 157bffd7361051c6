"""Pure rules for an agent's change: its size, and the format of its report."""

import re
from dataclasses import dataclass

from autopilot.models.automation import RunOutcome
from autopilot.models.automation_notes import LabelRole

_RESULT = re.compile(
    r"^[^\w\n>]*result[^\w\n]+(done|blocked|punted)[^\w\n]*+(?=\n\n|\s*\Z)", re.I | re.MULTILINE
)
_FIELD_LABEL = re.compile(r"^[*_ -]*(title|reply \d{1,6})[*_]*:[*_]*[ \t]*", re.I | re.MULTILINE)


def get_size_label(changed_lines: int) -> LabelRole:
    if changed_lines < 60:
        return LabelRole.SMALL
    return LabelRole.MEDIUM if changed_lines < 400 else LabelRole.LARGE


@dataclass(frozen=True)
class Report:
    """A session's last message."""

    outcome: RunOutcome | None  # done, blocked or punted
    summary: str
    title: str
    replies: dict[int, str]


def parse_report(message: str) -> Report:
    """The last `RESULT:` line that ends a paragraph counts. Text after it is ignored."""
    *_, result = None, *_RESULT.finditer(message)
    text = message[: result.start()] if result else message
    summary, *fields = _FIELD_LABEL.split(text)
    title, replies = "", {}
    for label, value in zip(fields[::2], fields[1::2], strict=True):
        if label.lower() == "title":
            title, _, remainder = value.partition("\n")
            summary += remainder
        else:
            replies[int(label.split()[1])] = value.strip()
    outcome = RunOutcome(result[1].lower()) if result else None
    return Report(outcome, summary.strip(), title.strip(), replies)
