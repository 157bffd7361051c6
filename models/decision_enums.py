"""Enums shared by the `decision` table and the structs of its JSON columns."""

from enum import StrEnum


class DecisionAction(StrEnum):
    FILE = "file"
    APPEND = "append"
    DROP = "drop"


class Author(StrEnum):
    """Who wrote an item."""

    PERSON = "person"
    OWNER = "owner"
    BOT = "bot"


class Ending(StrEnum):
    """How a thread was closed at its source. Each value is also an `IssueStatus`."""

    DONE = "done"
    CANCELED = "canceled"
