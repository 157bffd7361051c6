"""A signal's read position, stored as the `cursor` of its job, and detection of renamed signals.

Rows refer to a signal by its file name, so after a rename they have a name that no file has. The
cursor records the identity of the source, and the file that now has that identity inherits the
rows. `signals/renames.py` moves them.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec

from autopilot.core.runs import health
from autopilot.core.sources import get_source
from autopilot.models import Job
from autopilot.settings.signals import Signal, signals

JOB_PREFIX = "signal:"


class SignalCursor(msgspec.Struct):
    armed: datetime | None = None  # when a digest was first loaded
    began: datetime | None = None  # nothing earlier is read
    last_checked: datetime | None = None  # everything up to this time has been read
    source: dict[str, Any] = {}  # the `Cursor` of the signal's source
    identity: str = ""  # `get_source_identity` at the last write
    former_names: list[str] = []
    # The last window longer than `window_cap`. It may have been a forward jump of the clock.
    long_window: tuple[datetime, datetime] | None = None


@dataclass(frozen=True)
class Rename:
    old_name: str
    signal: Signal


def get_source_identity(signal: Signal) -> str:
    """Identify what `signal` reads, independently of its file name."""
    if source := get_source(signal):
        return source.get_identity()
    return f"tools:{','.join(sorted(signal.settings.tools))}"


def load_cursor(signal: Signal) -> SignalCursor:
    return health.ensure_job(signal.job).read_cursor(SignalCursor)


def save_cursor(signal: Signal, cursor: SignalCursor) -> None:
    cursor.identity = get_source_identity(signal)
    health.ensure_job(signal.job).write_cursor(cursor)


def load_all_cursors() -> dict[str, SignalCursor]:
    """Return the stored cursors by signal name, including names that no file has."""
    jobs = Job.select().where(Job.name.between(JOB_PREFIX, JOB_PREFIX + "\uffff"))
    cursors = {job.name.removeprefix(JOB_PREFIX): job.read_cursor(SignalCursor) for job in jobs}
    return {name: cursor for name, cursor in cursors.items() if cursor != SignalCursor()}


def require_signal(name: str) -> Signal:
    """Return the signal that is or was called `name`, which may predate a rename."""
    for rename in find_renames():
        if rename.old_name == name:
            return rename.signal
    if not signals.find_path(name):
        for current_name, cursor in load_all_cursors().items():
            if name in cursor.former_names:
                return require_signal(current_name)
    return signals.load_required(name)


def find_renames() -> list[Rename]:
    """Return the renames whose rows have not been moved yet."""
    cursors, current = load_all_cursors(), signals.load_all()
    renames: list[Rename] = []
    for name, cursor in cursors.items():
        if name in current:
            if not cursor.identity or _has_same_source(cursor, current[name]):
                continue
        elif signals.find_path(name):  # the file exists and is invalid
            continue
        matches = [signal for signal in current.values() if _has_same_source(cursor, signal)]
        new_matches = [signal for signal in matches if signal.name not in cursors]
        # If the file still exists and reads another source, only a new file inherits its rows.
        if candidates := new_matches or ([] if name in current else matches):
            renames.append(Rename(name, candidates[0]))
    return renames


def _has_same_source(cursor: SignalCursor, signal: Signal) -> bool:
    if cursor.identity:
        return cursor.identity == get_source_identity(signal)
    source = get_source(signal)
    return bool(source and source.recognizes_cursor(cursor.source))
