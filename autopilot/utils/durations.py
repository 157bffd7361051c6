"""Parsing and formatting durations and ranges of hours."""

import re
from datetime import time, timedelta

_UNITS = {
    1: ("s", "sec", "secs", "second", "seconds"),
    60: ("m", "min", "mins", "minute", "minutes"),
    3600: ("h", "hr", "hrs", "hour", "hours"),
    86400: ("d", "day", "days"),
    604800: ("w", "week", "weeks"),
}
_SECONDS_BY_UNIT = {word: seconds for seconds, words in _UNITS.items() for word in words}
_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?|\.[0-9]+)\s*([a-z]+)[\s,]*(?:and\s+)?")
_ALIASES = {"0": "0s", "minute": "1m", "hour": "1h", "day": "1d", "week": "1w"}
_ALIASES |= {"hourly": "1h", "daily": "1d", "weekly": "1w"}
_HOUR = r"([0-9]{1,2})(?::([0-9]{2}))?\s*(am|pm)?"
_RANGE = re.compile(rf"{_HOUR}\s*(?:-|–|to)\s*{_HOUR}")
MAX_DURATION = timedelta(days=3650)

Hours = tuple[tuple[time, time], ...]


def parse_duration(text: str) -> timedelta:
    remainder, seconds = text.strip().lower(), 0.0
    remainder = _ALIASES.get(remainder, remainder)
    while True:
        part = _PART.match(remainder)
        if not part or part[2] not in _SECONDS_BY_UNIT:
            raise ValueError(f"{text!r} is not a duration; write it like 90s, 15m, 1h30m or 2d")
        seconds += float(part[1]) * _SECONDS_BY_UNIT[part[2]]
        if seconds > MAX_DURATION.total_seconds():
            raise ValueError(f"{text!r} is longer than the limit of ten years")
        if not (remainder := remainder[part.end() :]):
            return timedelta(seconds=seconds)


def format_duration(duration: timedelta) -> str:
    """Format the two largest units: 3d4h, 12m, 40s."""
    remaining_seconds = max(int(duration.total_seconds()), 0)
    parts: list[str] = []
    for unit_seconds, unit in ((86400, "d"), (3600, "h"), (60, "m"), (1, "s")):
        count, remaining_seconds = divmod(remaining_seconds, unit_seconds)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"


def parse_hours(text: str) -> Hours:
    """Parse `22:00-07:00`, `10pm-7am`, or a comma-separated list of ranges."""
    ranges = []
    for range_text in text.lower().split(","):
        if not (match := _RANGE.fullmatch(range_text.strip())):
            raise ValueError(f"{range_text.strip()!r} is not a range of hours; write 22:00-07:00")
        ranges.append(
            (parse_time_of_day(*match.groups()[:3]), parse_time_of_day(*match.groups()[3:]))
        )
    return tuple(ranges)


def parse_time_of_day(hour: str, minute: str | None, meridiem: str | None) -> time:
    hours, minutes = int(hour), int(minute or 0)
    if hours > (12 if meridiem else 24) or minutes > 59:
        raise ValueError(f"{hour}:{minutes:02}{meridiem or ''} is not a time of day")
    if meridiem:
        hours = hours % 12 + (12 if meridiem.lower() == "pm" else 0)
    return time(hours % 24, minutes)


def is_within_hours(hours: Hours, moment: time) -> bool:
    return any(
        start <= moment < end if start < end else not end <= moment < start for start, end in hours
    )
