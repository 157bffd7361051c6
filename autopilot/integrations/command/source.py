"""`source: command`: any program that prints items as JSON Lines."""

import hashlib
import json
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import batched
from typing import Annotated, override

import msgspec

from autopilot.core.sources import Item, Page, Source, Window
from autopilot.integrations.command.settings import CommandSettings
from autopilot.models.decision_enums import Author, Ending
from autopilot.system import shell
from autopilot.utils import clock, paths
from autopilot.utils.errors import AutopilotError

MAX_OUTPUT_BYTES = 128 * 2**20  # after long lines are shortened
MAX_LINE_BYTES = 32 * 2**20  # a longer line is not parsed
_LONG_LINE_BYTES = 2**18
_MAX_FIELD_CHARACTERS = 60_000  # above intake's limit, so that intake marks the truncation
MAX_NAME_CHARACTERS = 2000  # of an id or a thread
_PAGE_SIZE = 200
_Name = Annotated[str, msgspec.Meta(max_length=MAX_NAME_CHARACTERS)] | int


class _Line(msgspec.Struct):
    id: _Name
    subject: str | None
    thread: _Name | None = None
    url: str | None = None
    sender: str | None = msgspec.field(default=None, name="from")
    body: str | None = None
    at: str | float | None = None
    by: Author | None = None
    closed: Ending | None = None


class CommandSource(Source[CommandSettings]):
    @override
    def fetch_pages(self, window: Window) -> Iterator[Page]:
        """An invalid line fails the run after all valid lines, so that `window` is read again."""
        output = shell.run_owner_command(
            self.signal.settings.command,
            paths.get_home(),
            limit=MAX_OUTPUT_BYTES,
            filter_stdout=_LineShortener().filter_chunk,
            AUTOPILOT_SINCE=clock.format_timestamp(window.since),
            AUTOPILOT_UNTIL=clock.format_timestamp(window.until),
        )
        items, errors = _parse_output(output)
        if all(item.at for item in items):
            items.sort(key=lambda item: item.at or window.until)
        yield from map(Page, batched(items, _PAGE_SIZE, strict=False))
        if errors:
            suffix = f" (and {len(errors) - 1} more)" if len(errors) > 1 else ""
            remedy = "print one JSON object per line, with id and subject, as `jq -c '.[]'` does"
            raise AutopilotError(f"{errors[0]}{suffix}; {remedy}")

    @override
    def check_connection(self) -> None:
        """The command may have side effects, so `doctor` does not run it."""

    @override
    def get_identity(self) -> str:
        return f"command:{self.signal.settings.command}"


class _LineShortener:
    """Shortens long lines as they are printed, so that none exhausts `MAX_OUTPUT_BYTES`."""

    def __init__(self) -> None:
        self._line = bytearray()

    def filter_chunk(self, chunk: bytes) -> bytes:
        """Return the lines that `chunk` completes. An empty chunk ends the last line."""
        first, *others = (chunk or b"\n").split(b"\n")
        self._line += first[: MAX_LINE_BYTES + 1 - len(self._line)]
        if not others:
            return b""
        lines = [bytes(self._line), *others[:-1]]
        self._line = bytearray(others[-1])
        return b"".join(_shorten_line(line) + b"\n" for line in lines)


def _shorten_line(line: bytes) -> bytes:
    if len(line) <= _LONG_LINE_BYTES:
        return line
    if len(line) > MAX_LINE_BYTES:
        fields = {
            "id": f"oversized:{hashlib.sha256(line).hexdigest()}",
            "subject": f"An item over the limit of {MAX_LINE_BYTES // 2**20} MB for a line",
            "body": line[:_LONG_LINE_BYTES].decode(errors="replace"),
        }
    else:
        try:
            fields = msgspec.to_builtins(_decode_line(line.decode("utf-8-sig", errors="replace")))
        except ValueError, RecursionError, msgspec.DecodeError:
            return line  # `_parse_output` reports it with its line number
    truncated = {
        key: value[:_MAX_FIELD_CHARACTERS] if isinstance(value, str) else value
        for key, value in fields.items()
    }
    return json.dumps(truncated, ensure_ascii=False).encode(errors="replace")


def _parse_output(output: str) -> tuple[list[Item], list[str]]:
    """Return the items of the valid lines, and an error message for each other line."""
    items, errors = [], []
    for number, line in enumerate(output.removeprefix("\ufeff").split("\n"), 1):
        try:
            if line.strip():
                items.append(_build_item(_decode_line(line)))
        except (ValueError, OverflowError, RecursionError, msgspec.DecodeError) as error:
            errors.append(f"line {number} of the command's output: {error}")
    return items, errors


def _decode_line(line: str) -> _Line:
    """Uses `json`, because msgspec rejects the lone surrogates that JavaScript's `slice` leaves."""
    try:
        return msgspec.convert(json.loads(line), _Line, strict=False)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON ({error.msg}, column {error.colno})") from None


def _build_item(line: _Line) -> Item:
    if not str(line.id).strip():
        raise ValueError("id is empty")
    return Item(
        id=str(line.id),
        subject=line.subject or "",
        thread="" if line.thread is None else str(line.thread),
        url=line.url or "",
        sender=line.sender or "",
        body=line.body or "",
        at=_parse_time(line.at) if line.at else None,
        by=line.by or Author.PERSON,
        closed=line.closed,
    )


def _parse_time(at: str | float) -> datetime:
    try:
        if isinstance(at, str) and not at.replace(".", "", 1).isdigit():
            return datetime.fromisoformat(at).astimezone(UTC)
        return datetime.fromtimestamp(float(at), UTC)
    except ValueError, OverflowError, OSError:
        raise ValueError(f"at is {at!r}, neither an ISO 8601 time nor seconds since 1970") from None
