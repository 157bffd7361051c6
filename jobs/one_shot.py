"""The engine without a daemon, for `tick` and `reconcile`."""

import logging
import time
from collections.abc import Callable

from autopilot.core.runs import queue
from autopilot.integrations.linear.mirror import exchange
from autopilot.jobs import logs, registry, ticker
from autopilot.jobs.loop_runner import LoopRunner
from autopilot.models.database import format_user_error
from autopilot.models.run import RunKind, RunState
from autopilot.reconciler.passes import PassResult, preview_pass, run_pass
from autopilot.sessions.tasks import file_sync as task_files
from autopilot.utils.wakeups import is_daemon_running

log = logging.getLogger(__name__)
_DELIVERY_TIMEOUT_SECONDS = 15  # for a newly launched session to receive its messages
_PASS_KINDS = (RunKind.PREPARE, RunKind.CLEANUP, RunKind.APPROVAL)  # a pass waits for these


def reconcile_with_linear(*, dry_run: bool) -> PassResult:
    """Pull, reconcile and push. A failed pull does not prevent the pass."""
    errors = _collect_errors(exchange.pull_changes)
    result = PassResult(preview_pass()) if dry_run else reconcile_once()
    result.errors += errors or ([] if dry_run else _collect_errors(exchange.push_changes))
    return result


def _collect_errors(exchange_step: Callable[[], object]) -> list[str]:
    try:
        exchange_step()
    except Exception as error:
        if not format_user_error(error):
            log.exception("the exchange with Linear crashed")
        return [logs.format_error(error)]
    return []


def reconcile_once() -> PassResult:
    """Run passes, and the runs that they enqueue, until nothing is pending."""
    task_files.sync_task_files()
    total = PassResult()
    deadline = time.monotonic() + _DELIVERY_TIMEOUT_SECONDS
    while True:
        result = run_pass()
        total.actions += result.actions
        total.errors = result.errors
        if is_daemon_running():
            return total
        if perform_workspace_runs():
            deadline = time.monotonic() + _DELIVERY_TIMEOUT_SECONDS
        elif not result.is_delivery_pending or time.monotonic() > deadline:
            return total
        else:
            time.sleep(0.05)


def perform_workspace_runs() -> bool:
    """Perform the workspace runs and approved calls, and return whether there were any."""
    runs = [
        run
        for run in queue.list_unfinished_runs()
        if run.kind in _PASS_KINDS and queue.is_abandoned(run)
    ]
    for run in runs:
        queue.perform_run(run, registry.get_run_handlers()[run.kind])
    return bool(runs)


def run_tick() -> list[str]:
    """Do everything that is due, once, and return the error messages."""
    runner = LoopRunner(loop for loop in registry.get_loops() if not loop.daemon_only)
    errors = runner.run_once()
    ticker.enqueue_due_runs()
    for run in queue.list_unfinished_runs():
        queue.perform_run(run, registry.get_run_handlers()[run.kind])
        if (run := run.reload_row()).state == RunState.FAILED:
            errors.append(f"{run.job}: {run.result}")
    errors += reconcile_once().errors
    return list(dict.fromkeys(errors + runner.run_once()))
