"""Hiding issues from the board and `list` until a time, a change of status, or news.

Queries compare `snoozed_until` with the clock, so an issue reappears without a daemon too.
"""

import math
import re
from collections.abc import Sequence
from datetime import datetime, time, timedelta

from autopilot.core.issues import lifecycle
from autopilot.models import ENGINE, OWNER, Issue, db
from autopilot.utils import clock
from autopilot.utils.durations import MAX_DURATION, parse_duration, parse_time_of_day
from autopilot.utils.errors import AutopilotError

DEFAULT_WAKE_TIME = time(9)
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_AND_TIME = re.compile(
    r"(?P<day>[a-z]{3,9}|next week|\d{4}-\d\d-\d\d)?[ t]?(?:at )?"
    r"(?:(?P<hour>\d\d?)(?=:| ?[ap]m)(?::(?P<minute>\d\d))? ?(?P<meridiem>[ap]m)?)?"
)


def parse_wake_time(text: str) -> datetime:
    """Parse `3d`, `tomorrow`, `monday 14:00`, `5pm` or `2027-01-31`, in local time.

    A day without a time means `DEFAULT_WAKE_TIME`. A weekday is never today.
    """
    words = " ".join(text.lower().split())
    try:
        if words and (match := _DAY_AND_TIME.fullmatch(words)):
            return _resolve_day_and_time(match)
        if re.match(r"\d{4}-", words):
            return datetime.fromisoformat(words.upper()).astimezone()
        return clock.now() + parse_duration(words.removeprefix("in "))
    except ValueError, OverflowError:
        raise AutopilotError(
            f"{text[:60]!r} is not a time; write 3d, tomorrow, monday, 14:00 or 2027-01-31"
        ) from None


def _resolve_day_and_time(match: re.Match[str]) -> datetime:
    now, name = clock.now().astimezone().replace(tzinfo=None), match["day"]
    wake_time = DEFAULT_WAKE_TIME
    if match["hour"]:
        wake_time = parse_time_of_day(*match.group("hour", "minute", "meridiem"))
    moment = datetime.combine(now.date(), wake_time)
    if name == "tomorrow" or (not name and moment <= now):
        moment += timedelta(days=1)
    elif name and name[0].isdigit():
        moment = datetime.combine(datetime.fromisoformat(name), wake_time)
    elif name and name != "today":
        prefix = "monday" if name == "next week" else name
        weekday = [day.startswith(prefix) for day in _WEEKDAYS].index(True)
        moment += timedelta(days=(weekday - now.weekday() - 1) % 7 + 1)
    return moment.astimezone()


def snooze_issues(keys: Sequence[str], until: datetime, *, cause: str) -> list[Issue]:
    """Snooze all of `keys`, or none if one is unknown or closed."""
    if not timedelta() < until - clock.now() <= MAX_DURATION:
        raise AutopilotError("the time to snooze until must be in the future, within ten years")
    with db.atomic():
        issues = [lifecycle.require_issue(key) for key in keys]
        for issue in issues:
            if not issue.is_open:
                raise AutopilotError(f"{issue.key} is {issue.status}, so it cannot be snoozed")
            lifecycle.set_snooze(issue, until, actor=OWNER, cause=cause)
    return issues


def wake_due_issues() -> float:
    """A loop step: end the snoozes that are due, and return the seconds until the next one is."""
    snoozed = Issue.select().where(Issue.snoozed_until.is_null(False))
    while issue := snoozed.order_by(Issue.snoozed_until).first():
        if (remaining_seconds := (issue.snoozed_until - clock.now()).total_seconds()) > 0:
            return min(float(remaining_seconds), 60)  # a timer does not count system sleep
        with db.atomic():
            if issue.reload_row().snoozed_until == issue.snoozed_until:
                lifecycle.set_snooze(issue, None, actor=ENGINE, cause="the snooze ended")
    return math.inf
