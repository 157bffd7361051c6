"""The types and parsers of `notify_events`, `report_at` and `board_url`."""

import re
from datetime import time
from typing import Annotated

from autopilot.settings import fields
from autopilot.settings.fields import Names
from autopilot.utils.durations import parse_time_of_day

# The `NotificationEvent` values that the owner can select.
EVENTS = (
    *("urgent", "new issues", "briefing", "failure"),
    *("linear down", "run succeeded", "run failed"),
)
_TIME_OF_DAY = re.compile(r"([0-9]{1,2})(?::([0-9]{2}))?\s*(am|pm)?")
_ORIGIN = re.compile(r"https://([a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?)(?::([1-9][0-9]{0,4}))?/?")


def _parse_events(value: object) -> tuple[str, ...]:
    events = tuple(name.lower().replace("_", " ") for name in fields.convert_value(value, Names))
    if unknown := [name for name in events if name not in EVENTS]:
        raise ValueError(f"{unknown[0]!r} is not one of {', '.join(EVENTS)}")
    return events


def _parse_report_time(value: object) -> time:
    if not (match := _TIME_OF_DAY.fullmatch(str(value).strip().lower())):
        raise ValueError(f"{value!r} is not a time of day; write 08:00")
    return parse_time_of_day(*match.group(1, 2, 3))


def parse_board_url(value: object) -> str:
    """Return the origin as a browser sends it: lower case, without port 443 or a slash."""
    if not (text := str(value).strip().lower()):
        return ""
    if not (match := _ORIGIN.fullmatch(text)) or int(match[2] or 0) > 65535:
        raise ValueError(
            f"{value!r} is not an HTTPS origin; write https://HOST[:PORT], with no path"
        )
    return f"https://{match[1]}{'' if match[2] in (None, '443') else f':{match[2]}'}"


Events = Annotated[tuple[str, ...], _parse_events]
ReportTime = Annotated[time | None, _parse_report_time]
BoardUrl = Annotated[str, parse_board_url]
