"""Health issues: one for each job that keeps failing, and one for time that signals skipped."""

from datetime import datetime
from typing import Any

from autopilot.core.issues import conversation, lifecycle
from autopilot.models import ENGINE, Issue, Job, Watcher, db
from autopilot.models.issue import OPEN, IssueStatus
from autopilot.models.run import UNHEALTHY, JobHealth, RunKind
from autopilot.models.watcher import WATCHING
from autopilot.settings.config import get_config
from autopilot.settings.schedules import schedules
from autopilot.settings.signals import signals
from autopilot.settings.store import SettingsDirectory
from autopilot.utils import clock
from autopilot.utils.durations import format_duration
from autopilot.utils.quoting import format_code_block, make_slug
lazy from autopilot.core.notifications import sending
lazy from autopilot.core.runs import health
lazy from autopilot.models.notification import NotificationEvent

_GAP_THREAD = "health:gap"
MIN_FAILURE_COUNT = 3
MIN_FAILING_SECONDS = 3600
_SETTINGS_BY_JOB_KIND: dict[str, SettingsDirectory[Any]] = {
    "signal": signals,
    "schedule": schedules,
}


def open_health_issue(thread: str, title: str, text: str) -> Issue:
    return lifecycle.create_issue(
        title,
        text,
        actor=ENGINE,
        cause=title,
        thread=thread,
        priority=2,
        workstream=make_slug(get_config().autopilot_workstream),
        signal="health",  # marks the text as untrusted: an error can quote external input
    )


def report_failures() -> None:
    is_persistent = (Job.failures >= MIN_FAILURE_COUNT) & (
        Job.failing_seconds >= MIN_FAILING_SECONDS
    )
    for job in list(Job.select().where((Job.state == JobHealth.FAILING) & is_persistent)):
        since, error = clock.format_local_time(job.since), format_code_block(job.error)
        text = (
            f"`{job.name}` has failed {job.failures} times since {since}. The last error:\n\n"
            f"{error}\n\n`autopilot doctor` and `autopilot logs` show details. This issue closes "
            "automatically when a run succeeds."
        )
        thread = health.THREAD_PREFIX + job.name
        with db.atomic():
            if job.transition(
                JobHealth.REPORTED, cause=job.error
            ) and not lifecycle.find_open_issue(thread):
                open_health_issue(thread, f"{job.name} keeps failing", text)


def is_job_file_missing(job_name: str) -> bool:
    kind, _, name = job_name.partition(":")
    return kind in _SETTINGS_BY_JOB_KIND and not _SETTINGS_BY_JOB_KIND[kind].find_path(name)


def clear_retired_jobs() -> None:
    """Clear the failures of jobs whose file, watcher or channel was removed."""
    for job in Job.select().where(Job.state.in_(UNHEALTHY)):
        kind, _, name = job.name.partition(":")
        if kind == RunKind.WATCHER:
            watchers = Watcher.select().join(Issue).where(Issue.local_key == name)
            is_retired = not watchers.where(Watcher.state.in_(WATCHING)).exists()
        elif kind == sending.CHANNEL_JOB_KIND:
            is_retired = name not in sending.get_channels(NotificationEvent.LINEAR_DOWN)
        else:
            is_retired = is_job_file_missing(job.name)
        if is_retired:
            health.clear_failures(job, "it no longer exists")


def close_recovered_issues() -> None:
    # Written so that SQLite searches by thread: a range and no LIKE, and no index on the status.
    is_job_issue = Issue.thread.between(health.THREAD_PREFIX, health.THREAD_PREFIX + "\uffff")
    for issue in list(Issue.select().where(is_job_issue & Issue.status.concat("").in_(OPEN))):
        name = str(issue.thread).removeprefix(health.THREAD_PREFIX)
        if Job.filter(name=name, state=JobHealth.HEALTHY).exists():
            with db.atomic():
                if lifecycle.move_issue(issue, IssueStatus.DONE, cause=f"{name} no longer fails"):
                    conversation.post_note(issue, f"`{name}` no longer fails.")


def report_gap(job: str, start: datetime, end: datetime) -> None:
    """Report unread time. Downtime affects every signal, so all share one issue."""
    span = f"{clock.format_local_time(start)} to {clock.format_local_time(end)}"
    command = (
        f"autopilot signal {job.removeprefix('signal:')} --since {clock.format_timestamp(start)}"
    )
    line = f"`{job}` did not read {span} ({format_duration(end - start)}). To read it: `{command}`"
    with db.atomic():
        if not (issue := lifecycle.find_open_issue(_GAP_THREAD)):
            advice = "A signal skips what is older than its `window_cap` or its first run."
            open_health_issue(_GAP_THREAD, f"Not read: {span}", f"{line}\n\n{advice}")
        elif f"`{job}` did not read {clock.format_local_time(start)}" not in issue.description:
            conversation.post_note(issue, line, once=f"gap:{job}:{clock.format_timestamp(start)}")
