"""Sending the report at `report_at`: once a day, and once on waking if that time was missed."""

import math
from datetime import UTC, datetime, timedelta

import msgspec

from autopilot.core.notifications import sending
from autopilot.core.runs import health
from autopilot.models import db
from autopilot.models.notification import NotificationEvent
from autopilot.settings.config import get_config
from autopilot.utils import clock, locks
lazy from autopilot.sessions.tasks import report

_JOB_NAME = "engine:report"
_DAY = timedelta(days=1)


class _ReportCursor(msgspec.Struct):
    checked_at: datetime | None = None  # when the last report was sent, or `report_at` first seen


def send_due_report() -> float:
    if (report_time := get_config().report_at) is None:
        return math.inf
    now = clock.now()
    local_now = now.astimezone().replace(tzinfo=None)
    slot = datetime.combine(local_now.date(), report_time)
    slot -= _DAY * (slot > local_now)
    with locks.acquire_lock("report"):
        job = health.ensure_job(_JOB_NAME)
        if not (checked_at := job.read_cursor(_ReportCursor).checked_at):
            job.write_cursor(_ReportCursor(now))
        elif checked_at < slot.astimezone(UTC):
            text = report.format_report(
                report.build_report(min(checked_at, now - _DAY)), is_brief=True
            )
            with db.atomic():
                sending.enqueue_notification("Report", text, event=NotificationEvent.REPORT)
                job.write_cursor(_ReportCursor(now))
    return ((slot + _DAY).astimezone(UTC) - now).total_seconds()
