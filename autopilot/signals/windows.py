"""Pure functions that compute the time span that a signal's run reads."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from autopilot.core.runs import timing
from autopilot.settings.signals import SignalSettings


@dataclass(frozen=True)
class Span:
    since: datetime
    until: datetime
    earliest: datetime | None  # None if `window_cap` does not apply
    unread: tuple[datetime, datetime] | None = None  # the gap that `window_cap` excludes


def compute_span(
    settings: SignalSettings,
    began: datetime,
    read_until: datetime,
    now: datetime,
    *,
    cap: timedelta,
    is_capped: bool,
    overlap: timedelta,
    held: timedelta,
) -> Span:
    """`began` is where the signal's first window starts: nothing before it is ever read.

    Unless `is_capped`, `cap` only bounds how much is read again after the clock was set back.
    """
    until = now - settings.delay
    period = (
        timing.get_next_slot(settings.cron, read_until + settings.delay) - read_until
        if settings.cron
        else settings.every
    )
    # A weekly digest must not be truncated by a 3-day cap, so the cap counts from its due time.
    earliest = until - cap - held - (period if period * 2 > cap else timedelta())
    if read_until > until + settings.delay:  # the clock was set back, so read as far back again
        read_until = max(earliest, until - (read_until - until) - period)
        began = min(began, read_until)
    if not is_capped:
        return Span(min(until, max(read_until - overlap, began)), until, None)
    since = min(until, max(read_until - overlap, began, earliest))
    return Span(since, until, earliest, (read_until, earliest) if read_until < earliest else None)


def split_span(
    span: Span, length: timedelta, overlap: timedelta
) -> list[tuple[datetime, datetime]]:
    count = max(round((span.until - span.since) / length), 1)
    edges = [span.since + (span.until - span.since) * index / count for index in range(count)]
    starts = [max(edge - overlap, span.since) for edge in edges]
    return list(zip(starts, [*edges[1:], span.until], strict=True))
