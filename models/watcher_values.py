"""The structs in `Watcher`'s JSON columns."""

import msgspec


class CheckMethod(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a watcher reads its source. With only `signal`, that signal delivers the news."""

    signal: str | None = None
    tools: list[str] | None = None
    command: str | None = msgspec.field(default=None, name="check")
    directory: str = msgspec.field(default="", name="folder")  # where `command` runs
    by_session: bool = False  # a session set the watcher, so the guard applies to `tools`


class Observation(msgspec.Struct, frozen=True, omit_defaults=True):
    """The result of the last check. Both fields are None before the first."""

    output: str | None = None  # of the command
    fingerprint: str | None = None  # the model's summary of what it read with tools
