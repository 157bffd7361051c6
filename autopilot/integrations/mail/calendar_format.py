"""An iCalendar invitation, cancellation or response as text."""

from datetime import date, datetime, timedelta
from typing import Any

lazy import icalendar

MAX_CALENDAR_CHARACTERS = 1_000_000
_MAX_EVENT_COUNT = 20
_MAX_ATTENDEE_COUNT = 30
_HEADINGS = {
    "REQUEST": "Calendar invitation",
    "CANCEL": "Calendar cancellation",
    "REPLY": "Calendar response",
    "COUNTER": "Calendar counter-proposal",
}


def format_calendar(source: str, mail_text: str) -> str:
    """Describe each event in `source`, omitting a description that `mail_text` repeats."""
    if len(source) > MAX_CALENDAR_CHARACTERS:
        return "[The calendar in this mail is too long to read.]"
    try:
        # Bytes, because icalendar opens a one-line `str` as a path.
        calendars = icalendar.Calendar.from_ical(source.encode(), multiple=True)
        blocks = [
            _format_event(event, str(calendar.get("METHOD", "")).upper(), mail_text)
            for calendar in calendars
            for event in calendar.walk()
            if event.name in ("VEVENT", "VTODO")
        ]
    except Exception:  # icalendar raises arbitrary types on corrupt input
        blocks = []
    if len(blocks) > _MAX_EVENT_COUNT:
        blocks[_MAX_EVENT_COUNT:] = [f"[cut: {_MAX_EVENT_COUNT} of {len(blocks)} events are shown]"]
    return "\n\n".join(blocks) or (
        f"[The calendar in this mail cannot be read. Its source follows.]\n{source[:5000]}"
    )


def _format_event(event: Any, method: str, mail_text: str) -> str:
    description = str(event.get("DESCRIPTION", "")).strip()
    attendees = _get_values(event, "ATTENDEE")[:_MAX_ATTENDEE_COUNT]
    fields = {
        "Summary": event.get("SUMMARY"),
        "Start": _format_time(event, "DTSTART"),
        "End": _format_time(event, "DTEND"),
        "Duration": _format_time(event, "DURATION"),
        "Due": _format_time(event, "DUE"),
        "Repeats": "; ".join(rule.to_ical().decode() for rule in _get_values(event, "RRULE")),
        "Occurrence": _format_time(event, "RECURRENCE-ID"),
        "Location": event.get("LOCATION"),
        "URL": event.get("URL") or event.get("X-GOOGLE-CONFERENCE"),
        "Status": event.get("STATUS"),
        "Organizer": ", ".join(map(_format_participant, _get_values(event, "ORGANIZER"))),
        "Attendees": ", ".join(map(_format_participant, attendees)),
        "Comment": " ".join(_get_values(event, "COMMENT")),
        "Description": "" if description in mail_text else description,
    }
    lines = [f"{label}: {value}" for label, value in fields.items() if value]
    return "\n".join([f"[{_HEADINGS.get(method, 'Calendar event')}]", *lines])


def _get_values(event: Any, name: str) -> list[Any]:
    values = event.get(name, [])
    return values if isinstance(values, list) else [values]


def _format_time(event: Any, name: str) -> str:
    if not (values := _get_values(event, name)):
        return ""
    try:
        value = values[0].dt
    except AttributeError, ValueError:  # a malformed value must not hide the other properties
        return str(values[0])
    if isinstance(value, datetime):
        zone_name = values[0].params.get("TZID") or value.tzname() or ""
        offset = f"(UTC{value:%:z})" if value.utcoffset() else ""
        return f"{value:%a %Y-%m-%d %H:%M} {zone_name} {offset}".strip()
    if isinstance(value, date):
        last_day = value - timedelta(days=1) if name == "DTEND" else value  # DTEND is exclusive
        return f"{last_day:%a %Y-%m-%d} (all day)"
    return str(value)


def _format_participant(participant: Any) -> str:
    address = str(participant).partition(":")[2] or str(participant)
    name, status = participant.params.get("CN"), participant.params.get("PARTSTAT", "").lower()
    mailbox = f"{name} <{address}>" if name and name != address else address
    return mailbox if status in ("", "needs-action") else f"{mailbox} ({status})"
