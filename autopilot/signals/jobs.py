"""Scheduling of signal runs, routing of manual issues, and signal file changes."""

from datetime import datetime, timedelta

import msgspec

from autopilot.core import holds
from autopilot.core.runs import timing
from autopilot.core.runs.kinds import Loop, RunHandler
from autopilot.core.sources.cursors import SignalCursor
from autopilot.models import Job, Run
from autopilot.models.run import RunKind
from autopilot.settings.signals import Signal, signals
from autopilot.settings.workstreams import workstreams
from autopilot.signals import execution, manual_issue_routing, pending_items, push, renames


class _SignalArguments(msgspec.Struct):
    since: datetime | None = None  # `--since`


def _schedule_signals(now: datetime) -> dict[str, datetime]:
    active = [signal for signal in signals.load_all().values() if not signal.settings.paused]
    if not active:
        return {}
    jobs = {
        job.name: job for job in Job.select().where(Job.name.in_([signal.job for signal in active]))
    }
    times = {signal.name: _get_due_time(signal, jobs.get(signal.job), now) for signal in active}
    return {name: at for name, at in times.items() if at}


def _get_due_time(signal: Signal, job: Job | None, now: datetime) -> datetime | None:
    settings = signal.settings
    hold = holds.find_ask_hold(settings.model, has_tools=not settings.source)
    cursor = job.read_cursor(SignalCursor) if job else SignalCursor()
    last_run_time = cursor.last_checked + settings.delay if cursor.last_checked else cursor.armed
    if not job or not last_run_time:
        return now
    if hold and not settings.source:
        return None
    if job.failures and job.last_run_at:
        return timing.get_retry_time(job.last_run_at, job.failures, settings.every, now)
    if not hold and pending_items.query_pending_items(signal).exists():
        return now  # a hold has ended, or a run was killed
    return (
        timing.get_cron_due_time(settings.cron, last_run_time, now)
        if settings.cron
        else timing.get_interval_due_time(last_run_time, settings.every, now)
    )


def _schedule_routing(now: datetime) -> dict[str, datetime]:
    if (
        not manual_issue_routing.query_unrouted_issues().exists()
        or not workstreams.load_all()
        or holds.find_ask_hold()
    ):
        return {}
    job = Job.get_or_none(Job.name == "route:issues")
    if job and job.failures and job.last_run_at:
        return {
            "issues": timing.get_retry_time(
                job.last_run_at, job.failures, timedelta(minutes=15), now
            )
        }
    return {"issues": now}


def _schedule_renames(now: datetime) -> dict[str, datetime]:
    return {"signals": now} if renames.has_file_changes() else {}


def _perform_signal_run(run: Run) -> str:
    since = run.read_arguments(_SignalArguments).since
    return execution.run_signal(signals.load_required(run.name), since)


SIGNAL = RunHandler(RunKind.SIGNAL, _perform_signal_run, _schedule_signals)
KINDS = (
    SIGNAL,
    RunHandler(RunKind.ROUTE, lambda _: manual_issue_routing.route_issues(), _schedule_routing),
    RunHandler(RunKind.RENAME, lambda _: renames.apply_file_changes(), _schedule_renames),
)
LOOPS = (Loop("push", push.update_subscriptions, min_interval_seconds=1, daemon_only=True),)
