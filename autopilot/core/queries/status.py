"""The engine's status: holds, live sessions, jobs and broken files."""

from enum import StrEnum
from typing import NamedTuple

from autopilot.core import holds
from autopilot.core.health import disk
from autopilot.core.queries.issues import count_issues
from autopilot.core.queries.rows import fetch_rows
from autopilot.models.hold import HoldState
from autopilot.models.issue import IssueStatus
from autopilot.models.session import SessionState
from autopilot.policy.hold_reasons import HoldReason
from autopilot.settings.summary import HomeSummary, load_home_summary
from autopilot.settings.task_problems import list_task_problems
from autopilot.utils import clock, paths
from autopilot.utils.wakeups import is_daemon_running

_SESSIONS_SQL = """
    SELECT key, title, s.state, s.since, usd FROM session s CROSS JOIN issue i ON i.id = s.issue_id
    WHERE s.state IN ('starting', 'running', 'idle') ORDER BY s.id"""
_JOBS_SQL = """
    SELECT name, state, last_run_at, last_success_at, error FROM job
    WHERE state != 'healthy' OR name NOT LIKE 'watcher:%' AND name NOT LIKE 'engine:%'
    AND name NOT LIKE '%#%' ORDER BY name"""


class JobState(StrEnum):
    """The stored `JobHealth` values, and two that are only displayed."""

    HEALTHY = "healthy"
    FAILING = "failing"
    REPORTED = "reported"
    PAUSED = "paused"
    NEW = "new"


class JobStatus(NamedTuple):
    name: str
    state: JobState
    last_run_at: str | None = None
    last_success_at: str | None = None
    error: str = ""


class HoldStatus(NamedTuple):
    reason: HoldReason
    model: str | None
    state: HoldState
    until: str | None
    message: str


class LiveSession(NamedTuple):
    key: str
    title: str
    state: SessionState
    since: str
    usd: float


class EngineStatus(NamedTuple):
    home: str
    running: bool
    issues: dict[IssueStatus, int]
    holds: list[HoldStatus]
    sessions: list[LiveSession]
    jobs: list[JobStatus]
    autonomy: dict[str, list[str]]
    problems: list[str]


def get_engine_status() -> EngineStatus:
    summary = load_home_summary()
    return EngineStatus(
        home=str(paths.get_home()),
        running=is_daemon_running(),
        issues=count_issues(),
        holds=[
            HoldStatus(
                hold.reason,
                hold.model or None,
                hold.state,
                clock.format_timestamp(hold.until) if hold.until else None,
                holds.describe_hold(hold),
            )
            for hold in holds.list_displayed_holds()
        ],
        sessions=fetch_rows(LiveSession, _SESSIONS_SQL),
        jobs=_list_jobs(summary),
        autonomy=summary.autonomy,
        problems=summary.problems + list_task_problems() + _list_disk_problems(),
    )


def _list_jobs(summary: HomeSummary) -> list[JobStatus]:
    """List the jobs, except signals and schedules whose file was removed."""
    return [
        job._replace(state=JobState.PAUSED)
        if job.name in summary.paused_jobs and job.state == JobState.HEALTHY
        else job
        for job in fetch_rows(JobStatus, _JOBS_SQL)
        if job.name in summary.jobs or not job.name.startswith(("signal:", "schedule:"))
    ]


def _list_disk_problems() -> list[str]:
    """Check directly: a disk that filled suddenly has no space for the row of a hold."""
    directory = disk.find_full_disk()
    return [f"{disk.describe_full_disk(directory)}; free some space"] if directory else []
