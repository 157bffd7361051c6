"""Jobs, holds, pending writes to Linear, and the charts."""

from datetime import datetime
from typing import NamedTuple

from autopilot.core import holds
from autopilot.core.queries import activity, status
from autopilot.core.queries.status import JobState, JobStatus
from autopilot.core.runs.queue import enqueue_run
from autopilot.integrations.linear.mirror.diagnostics import describe_outbox
from autopilot.jobs import ticker
from autopilot.maintenance import doctor
from autopilot.models import OWNER
from autopilot.settings.config import get_config
from autopilot.utils import clock
from autopilot.utils.errors import AutopilotError
from autopilot.web.routing import (
    CAUSE,
    ActionResult,
    Fields,
    View,
    build_action_route,
    build_page_route,
)

CHART_DAY_COUNT = 14
MAX_WRITES = 20


def show_health(fields: Fields) -> View:
    engine = status.get_engine_status()
    jobs = _list_job_schedules(engine.jobs)
    shown_elsewhere = {"hold", *(schedule.job.name for schedule in jobs)}
    values = {
        "engine": engine,
        "jobs": jobs,
        "errors": [
            check
            for check in doctor.run_checks()
            if check.is_error and check.name not in shown_elsewhere
        ],
        "outbox": describe_outbox(MAX_WRITES + 1) if get_config().linear_team else None,
        "max_writes": MAX_WRITES,
        "days": activity.query_daily_activity(CHART_DAY_COUNT),
        "budget": get_config().daily_budget_usd,
    }
    return View("health.html", values)


class JobSchedule(NamedTuple):
    job: JobStatus
    next_run_at: datetime | None
    is_due: bool


def _list_job_schedules(recorded: list[JobStatus]) -> list[JobSchedule]:
    """Add the jobs that have never run to `recorded`, and sort failing jobs first."""
    now = clock.now()
    due = {f"{kind}:{name}": at for (kind, name), at in ticker.compute_next_runs(now).items()}
    jobs = {name: JobStatus(name, JobState.NEW) for name in due if not name.startswith("watcher:")}
    jobs |= {job.name: job for job in recorded}
    return [
        JobSchedule(job, due.get(job.name), job.name in due and due[job.name] <= now)
        for job in sorted(jobs.values(), key=lambda job: (not job.error, job.name))
    ]


def retry_job(fields: Fields) -> ActionResult:
    job_name = fields.get("name", "")
    for kind, name in ticker.compute_next_runs(clock.now()):
        if f"{kind}:{name}" == job_name:
            enqueue_run(kind, name, actor=OWNER, cause=CAUSE)
            return ActionResult(f"{job_name} is queued.", "/health")
    raise AutopilotError(f"there is no scheduled job {job_name!r}")


def pause_work(fields: Fields) -> ActionResult:
    holds.pause_work(CAUSE)
    return ActionResult("Paused. Mail is still fetched and comments are kept.", "/health")


def resume_work(fields: Fields) -> ActionResult:
    holds.resume_work(CAUSE, fields.get("reason"))
    remaining = ", ".join(dict.fromkeys(hold.reason for hold in holds.list_displayed_holds()))
    return ActionResult(f"Still on hold: {remaining}." if remaining else "Resumed.", "/health")


ROUTES = [
    build_page_route("/health", show_health),
    build_action_route("/retry", retry_job),
    build_action_route("/pause", pause_work),
    build_action_route("/resume", resume_work),
]
