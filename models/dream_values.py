"""The structs in `Edit`'s JSON columns."""

import msgspec


class LineChange(msgspec.Struct, frozen=True):
    """The lines that an edit removes from one Routing section, and those that it adds."""

    old: list[str]
    new: list[str]


class SectionChange(msgspec.Struct, frozen=True):
    """The text of one Routing section before and after a write."""

    before: str | None  # None if the model named a workstream that has no Routing
    after: str = ""  # empty until the write is planned
