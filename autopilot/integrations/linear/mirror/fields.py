"""Pure functions that distinguish the owner's changes in Linear from echoes of Autopilot's writes.

Linear has no compare-and-swap, and it attributes Autopilot's writes to the owner. Each mirror
therefore stores `seen`, the last value of each field that Linear returned. A local value that
differs from `seen` is a pending write. A remote value that differs from both `seen` and `sending`
is the owner's change, and takes precedence over the pending write.

Linear rewrites Markdown, so `text` is a digest of the local text, and `seen.remote_text` is a
digest of Linear's version of the same text.
"""

import hashlib
import json
import re
from enum import StrEnum

lazy import msgspec

from autopilot.models import Issue
from autopilot.models.issue import IssueStatus
lazy from autopilot.models.mirror_values import FieldValues, SeenValues, SendingValues


class SyncedField(StrEnum):
    """The attributes of `FieldValues`, in the order in which they are written."""

    TEXT = "text"
    WORKSTREAM = "workstream"
    PRIORITY = "priority"
    STATUS = "status"


def compute_digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


def compute_word_digest(title: str, description: str) -> str:
    """Return a digest of the words alone, which Linear's rewriting of Markdown preserves."""
    return compute_digest(re.findall(r"[^\W_]+", f"{title} {description}"))


def get_local_values(issue: Issue) -> SeenValues:
    """Return what `seen` would be if Linear had received every field of `issue`."""
    return SeenValues(
        text=compute_digest(issue.title, issue.description),
        workstream=issue.workstream,
        priority=issue.priority,
        status=issue.status,
    )


def get_value(values: FieldValues, field: SyncedField) -> object:
    return getattr(values, field)


def has_value(values: FieldValues, field: SyncedField) -> bool:
    absent_value = msgspec.UNSET if field == SyncedField.WORKSTREAM else None
    return get_value(values, field) is not absent_value


def list_differing_fields(first: FieldValues, second: FieldValues) -> list[SyncedField]:
    return [field for field in SyncedField if get_value(first, field) != get_value(second, field)]


def list_unsent_fields(issue: Issue, seen: SeenValues) -> list[SyncedField]:
    return list_differing_fields(get_local_values(issue), seen)


def list_remote_changes(
    remote: SeenValues, seen: SeenValues, sending: SendingValues
) -> list[SyncedField]:
    return [
        field
        for field in list_differing_fields(remote, seen)
        if not has_value(sending, field) or get_value(remote, field) != get_value(sending, field)
    ]


def match_remote_text(
    title: str, description: str, seen: SeenValues, sending: SendingValues
) -> str | None:
    """Return the local digest that Linear's text corresponds to, or None if it was edited."""
    if compute_word_digest(title, description) == sending.word_digest:
        return sending.text
    return seen.text if compute_digest(title, description) == seen.remote_text else None


def was_moved_back(statuses: list[IssueStatus], seen: SeenValues, sending: SendingValues) -> bool:
    """Return whether the issue left `seen.status` and returned to it.

    `statuses` are those that the issue has entered since `seen` was read, oldest first.
    """
    has_returned = statuses[-1:] == [seen.status] and seen.status != sending.status
    return has_returned and len(set(statuses)) > 1


def find_overwritten_status(
    statuses: list[IssueStatus], seen: SeenValues, sending: SendingValues
) -> IssueStatus | None:
    """Return the status that the owner set between the last poll and the write of `sending`."""
    if not sending.status or statuses[-1:] != [sending.status]:
        return None
    known_statuses = (seen.status, sending.status)
    return next((status for status in reversed(statuses) if status not in known_statuses), None)
