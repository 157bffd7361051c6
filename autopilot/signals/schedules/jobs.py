"""Compute when each schedule is due, run it once per slot, and file its report.

The job's cursor advances in the transaction that files the report.
"""

from datetime import UTC, datetime, timedelta

import msgspec

from autopilot import prompts
from autopilot.agents.ask import InvalidAnswerError, run_structured_prompt
from autopilot.core import holds
from autopilot.core.issues import lifecycle
from autopilot.core.runs import health, timing
from autopilot.core.runs.kinds import RunHandler
from autopilot.models import Job, Run, db
from autopilot.models.run import RunKind
from autopilot.settings.config import get_config, get_instructions
from autopilot.settings.schedules import DREAM, Schedule, get_dream_schedule, schedules
from autopilot.settings.secrets import redact_secrets
from autopilot.settings.workstreams import workstreams
from autopilot.utils import clock, paths
from autopilot.utils.quoting import make_slug
from autopilot.utils.text import truncate_with_notice
lazy from autopilot.signals.dream.execution import run_dream

MAX_REPORT_CHARACTERS = 100_000
_MAX_RETRY_DELAY = timedelta(hours=1)


class ScheduleCursor(msgspec.Struct, frozen=True):
    served: datetime | None = None  # every slot up to this time has run
    cron: str | None = None  # the expression that `served` refers to
    run_id: int | None = msgspec.field(default=None, name="run")  # the run that set `served`
    result: str = ""  # of that run


class Report(msgspec.Struct):
    title: str
    report: str
    urgent: bool = False


def require_schedule(name: str) -> Schedule:
    return get_dream_schedule() if make_slug(name) == DREAM else schedules.load_required(name)


def _get_next_slot(schedule: Schedule, cursor: ScheduleCursor, now: datetime) -> datetime:
    """Return the first unserved slot. A new or changed `cron` starts at the file's mtime."""
    start_times = [cursor.served] if cursor.served else []
    if cursor.cron != schedule.settings.cron:
        path = schedules.find_path(schedule.name)
        saved_at = datetime.fromtimestamp(path.stat().st_mtime, UTC) if path else now
        start_times.append(min(saved_at, now))
    return timing.get_cron_due_time(schedule.settings.cron, max(start_times), now)


def _list_due_times(now: datetime) -> dict[str, datetime]:
    due_times = {}
    for name, schedule in schedules.load_all().items():
        model, has_tools = schedule.settings.model, bool(schedule.settings.tools)
        if schedule.settings.paused or holds.find_ask_hold(model, has_tools=has_tools):
            continue
        job = Job.get_or_none(Job.name == schedule.job)
        cursor = job.read_cursor(ScheduleCursor) if job else ScheduleCursor()
        due_times[name] = _get_next_slot(schedule, cursor, now)
        if job and job.failures and job.last_run_at:
            retry_at = timing.get_retry_time(job.last_run_at, job.failures, _MAX_RETRY_DELAY, now)
            due_times[name] = max(due_times[name], retry_at)
    return due_times


def _run_schedule(run: Run) -> str:
    schedule, now = require_schedule(run.name), clock.now()
    job = health.ensure_job(schedule.job)
    cursor = job.read_cursor(ScheduleCursor)
    if cursor.run_id == run.id:  # the run was interrupted after it filed its result
        return cursor.result
    if cursor.served and cursor.served > now and _get_next_slot(schedule, cursor, now) > now:
        now = cursor.served  # the clock was set back; do not serve those slots again

    def advance_cursor(result: str) -> str:
        job.write_cursor(ScheduleCursor(now, schedule.settings.cron, run.id, result))
        return result

    if schedule.name == DREAM:
        return advance_cursor(run_dream(run))
    report = _generate_report(schedule, cursor.served)
    with db.atomic():
        return advance_cursor(_file_report(schedule, report))


def _generate_report(schedule: Schedule, last_run: datetime | None) -> Report:
    settings = schedule.settings
    if settings.workstream:  # reject an unknown name before paying for a model call
        workstreams.load_required(settings.workstream)
    system = prompts.render(
        "schedule",
        owner=get_config().owner_name,
        now=_format_prompt_time(clock.now()),
        last_run=_format_prompt_time(last_run) if last_run else "none",
        home=paths.get_home(),
        instructions=get_instructions(),
    )
    try:
        return run_structured_prompt(
            schedule.prompt,
            Report,
            system=system,
            kind="schedule",
            name=schedule.name,
            model=settings.model,
            tools=settings.tools,
        )
    except InvalidAnswerError as error:
        raise InvalidAnswerError(
            f"{schedule.name} has no report: {error}; it will be retried, and if that fails too, "
            f"simplify the prompt in schedules/{schedule.name}.md"
        ) from None


def _format_prompt_time(moment: datetime) -> str:
    local_time = moment.astimezone()
    return f"{local_time:%A} {local_time.isoformat(timespec='minutes')}"


def _file_report(schedule: Schedule, report: Report) -> str:
    # Disable images: a viewer would fetch them, and their URLs could exfiltrate data.
    text = redact_secrets(report.report).strip().replace("![", "!\\[")
    if not text:
        return "There was nothing to report."
    issue = lifecycle.create_issue(
        redact_secrets(report.title).strip()
        or f"{schedule.name}, {clock.format_local_time(clock.now())}",
        truncate_with_notice(text, MAX_REPORT_CHARACTERS, "\n\n[cut: over the limit for a report]"),
        actor=schedule.job,
        cause="its result",
        priority=1 if report.urgent else 0,
        workstream=make_slug(schedule.settings.workstream) or None,
        signal=schedule.job,
    )
    return f"Filed {issue.key}: {issue.title}"


SCHEDULE = RunHandler(RunKind.SCHEDULE, _run_schedule, _list_due_times)
KINDS = (SCHEDULE,)
