"""Enqueueing runs by the wall clock, so that a run missed during sleep happens once, on waking."""

import logging
import math
from datetime import datetime, timedelta

from autopilot.core.runs import queue
from autopilot.jobs import registry
from autopilot.models import Job
from autopilot.models.run import RunKind
from autopilot.utils import clock

log = logging.getLogger(__name__)
_COOLDOWN = timedelta(minutes=1)  # the minimum delay after a run that failed or was skipped


def compute_next_runs(now: datetime) -> dict[tuple[RunKind, str], datetime]:
    """Return the next due time of each job, by run kind and name."""
    cooldown_ends = {
        job.name: job.last_run_at + _COOLDOWN
        for job in Job.select().where(Job.last_run_at.between(now - _COOLDOWN, now))
        if job.last_run_at and job.last_run_at != job.last_success_at
    }
    due_times = {}
    for kind, handler in registry.get_run_handlers().items():
        try:
            for name, due_at in handler.schedule(now).items():
                due_times[kind, name] = max(due_at, cooldown_ends.get(f"{kind}:{name}", due_at))
        except Exception:
            log.exception("cannot compute the due times of %s runs", kind)
    return due_times


def enqueue_due_runs() -> float:
    """Enqueue the runs that are due, and return the seconds until the next one is."""
    # Read before the schedules: a run that is absent here has already updated its schedule.
    unfinished = {(run.kind, run.name) for run in queue.list_unfinished_runs()}
    now, wait_seconds = clock.now(), math.inf
    for (kind, name), due_at in compute_next_runs(now).items():
        if due_at > now:
            wait_seconds = min(wait_seconds, (due_at - now).total_seconds())
        elif (kind, name) not in unfinished:
            queue.enqueue_run(kind, name, cause="it is due")
    return wait_seconds
