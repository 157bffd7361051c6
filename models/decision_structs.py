"""The JSON columns of `decision`. They have a separate module because importing msgspec is slow."""

from typing import Any

import msgspec

from autopilot.models.decision_enums import Author, DecisionAction, Ending
from autopilot.models.issue_options import IssueOptions


class ItemMetadata(msgspec.Struct, frozen=True, omit_defaults=True):
    """`Decision.source`: the fields of an item that have no column.

    Indexes read `at`, `by` and `closed` with `json_extract`, so `Author.PERSON` must be stored and
    cannot be the default.
    """

    at: str = ""  # `clock.format_timestamp`, which sorts as text
    by: Author | None = None
    closed: Ending | None = None
    options: IssueOptions | None = None  # for the issue that is filed from the item
    details: dict[str, Any] = {}  # each source defines its own struct for these
    files: tuple[str, ...] = ()  # attachment names


class RecordedCorrection(msgspec.Struct, frozen=True, omit_defaults=True):
    """`Decision.correction`: what the owner expected. `action` is None without a correction."""

    action: DecisionAction | None = None
    workstream: str | None = None
    priority: int | None = None
