"""The structs in `Mirror`'s JSON columns. `integrations/linear/mirror/fields.py` compares them."""

from datetime import datetime

import msgspec

from autopilot.models.issue import IssueStatus


class FieldValues(msgspec.Struct, frozen=True, omit_defaults=True):
    """Values of the fields that are synchronised. A field with its default value is absent."""

    text: str | None = None  # digest of the local title and description
    workstream: str | msgspec.UnsetType | None = msgspec.UNSET  # None means no workstream
    priority: int | None = None
    status: IssueStatus | None = None

    def __bool__(self) -> bool:
        return self != type(self)()


class SeenValues(FieldValues, frozen=True):
    """The values that Linear last returned. Empty until the issue is first sent or read."""

    unarchived_status: IssueStatus | None = msgspec.field(default=None, name="unarchived")
    remote_text: str | None = msgspec.field(default=None, name="their_text")  # digest
    updated_at: datetime | None = msgspec.field(default=None, name="at")  # by Linear's clock


class SendingValues(FieldValues, frozen=True):
    """The values of a write whose outcome is unknown. Empty if there is no such write."""

    word_digest: str | None = msgspec.field(default=None, name="words")
