"""Enqueueing, performing and recovering runs.

Huey loses a task in a crash, so the `run` row is the record of the work. Commands also perform
runs, so a running row counts as abandoned only when its lock is free.
"""

import logging
import time
from contextvars import ContextVar
from datetime import timedelta

from autopilot.core.runs import health
from autopilot.core.runs.kinds import RunHandler
from autopilot.models import ENGINE, OWNER, Issue, Run, db
from autopilot.models.database import describe_resource_error
from autopilot.models.run import UNFINISHED, RunKind, RunState
from autopilot.settings.secrets import redact_secrets
from autopilot.system import network
from autopilot.utils import clock, locks
from autopilot.utils.errors import AutopilotError, OfflineError, PostponedError
from autopilot.utils.quoting import format_single_line

OFFLINE_GRACE = timedelta(hours=6)
log = logging.getLogger(__name__)
current_run: ContextVar[Run | None] = ContextVar("current_run", default=None)


def list_unfinished_runs() -> list[Run]:
    return list(Run.select().where(Run.state.in_(UNFINISHED)).order_by(Run.id))


def enqueue_run(
    kind: RunKind,
    name: str,
    *,
    cause: str,
    actor: str = ENGINE,
    issue: Issue | None = None,
    **arguments: object,
) -> Run:
    """Return the job's unfinished run, creating one if there is none."""
    with db.atomic():
        is_duplicate = (Run.kind == kind) & (Run.name == name) & Run.state.in_(UNFINISHED)
        values = {"kind": kind, "name": name, "issue": issue, "arguments": arguments}
        return Run.get_or_none(is_duplicate) or Run.create_in_state(
            RunState.QUEUED, actor=actor, cause=cause, **values
        )


def perform_run(run: Run, handler: RunHandler) -> None:
    """Perform `run`, unless another thread or process holds its lock."""
    with locks.acquire_lock(f"run-{run.id}", wait=False) as acquired:
        if not acquired:
            return
        run = run.reload_row()
        if run.state == RunState.RUNNING:
            run.transition(RunState.QUEUED, cause="it was interrupted")
        if run.state == RunState.QUEUED and run.transition(
            RunState.RUNNING, cause="due", started_at=clock.now()
        ):
            _record_result(run, handler, *_call_handler(run, handler))
        locks.remove_lock_file(f"run-{run.id}")


def perform_now(handler: RunHandler, name: str, *, cause: str, **arguments: object) -> Run:
    """Perform a run for a command, or wait for it if the daemon is performing it.

    An unfinished run of the job that lacks `arguments` is finished first.
    """
    while True:
        run = enqueue_run(handler.kind, name, actor=OWNER, cause=cause, issue=None, **arguments)
        perform_run(run, handler)
        while (run := run.reload_row()).state in UNFINISHED:
            time.sleep(0.1)
            perform_run(run, handler)
        if arguments.items() <= run.arguments.items():
            return run


def is_abandoned(run: Run) -> bool:
    """Return whether no thread or process is performing the unfinished `run`."""
    if run.state == RunState.QUEUED:
        return True
    with locks.acquire_lock(f"run-{run.id}", wait=False) as acquired:
        return acquired


def _call_handler(run: Run, handler: RunHandler) -> tuple[RunState, str]:
    token = current_run.set(run)
    try:
        return RunState.SUCCEEDED, handler.perform(run)
    except OfflineError as error:
        if handler.has_health and _is_source_unreachable(run):
            return RunState.FAILED, f"{error}; the network is up, so check the address and any VPN"
        return RunState.SKIPPED, str(error)
    except PostponedError as error:
        return RunState.SKIPPED, str(error)
    except AutopilotError as error:
        return RunState.FAILED, str(error)
    except Exception as error:
        if message := describe_resource_error(error):
            return RunState.SKIPPED, message
        log.exception("%s crashed", run.job)
        return RunState.FAILED, f"{type(error).__name__}: {error}"
    finally:
        current_run.reset(token)


def _is_source_unreachable(run: Run) -> bool:
    """Whether the job has not succeeded for `OFFLINE_GRACE`, and the machine is online."""
    job = health.ensure_job(run.job)
    old_attempts = Run.select().where(
        (Run.kind == run.kind)
        & (Run.name == run.name)
        & (Run.started_at <= clock.now() - OFFLINE_GRACE)
    )
    if job.last_success_at:
        old_attempts = old_attempts.where(Run.started_at > job.last_success_at)
    return old_attempts.exists() and network.is_online()


def _record_result(run: Run, handler: RunHandler, state: RunState, result: str) -> None:
    result = format_single_line(redact_secrets(result), 2000) or state
    log.log(
        logging.WARNING if state == RunState.FAILED else logging.INFO,
        "%s %s: %s",
        run.job,
        state,
        result,
    )
    with db.atomic():
        run.transition(state, cause=result, result=result)
        if not handler.has_health:
            return
        if state == RunState.FAILED:
            health.record_failure(run.job, result)
        elif state == RunState.SKIPPED:
            health.record_skip(run.job)
        else:
            health.record_success(run.job)
