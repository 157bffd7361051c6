"""The wall clock and the awake clock. Call `clock.now()` via the module, so tests can patch it."""

import time
from datetime import UTC, datetime


def now() -> datetime:
    return datetime.now(UTC)


def get_awake_seconds() -> float:
    """Read a clock that stops during system sleep. Values are comparable until a reboot."""
    return time.monotonic()


def is_not_after(moment: datetime, reference: datetime | None) -> bool:
    """Return `moment <= reference`; False if `reference` is None or predates a clock reset."""
    if not reference:
        return False
    clock_was_set_back = moment <= now() < reference
    return moment <= reference and not clock_was_set_back


def format_timestamp(moment: datetime) -> str:
    """Return the stored form, which sorts as text and which SQLite's date functions parse."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def format_local_time(moment: datetime) -> str:
    """Format `moment` for display, in the local time zone."""
    return moment.astimezone().strftime("%Y-%m-%d %H:%M")
