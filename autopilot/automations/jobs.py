"""Registers the automations with the engine: a polling loop, and a run kind for their steps."""

from autopilot.automations import follow_up, leasing, scheduling, steps
from autopilot.automations.alerts import jobs as alerts
from autopilot.automations.polling import Poller
from autopilot.core.runs.kinds import Loop, RunHandler
from autopilot.models import Run
from autopilot.models.automation import AutomationRunState
from autopilot.models.run import RunKind
from autopilot.utils import clock, locks

_poller = Poller()


def poll_repositories() -> float:
    with locks.acquire_lock("automations-poll"):
        leasing.renew_due_leases()
        return _poller.poll_due_repositories()


def perform_automation_run(job_run: Run) -> str:
    """Advance the current automation run for `job_run.name` until no step is due."""
    result = "nothing to do"
    while (run := scheduling.list_current_runs().get(job_run.name)) and scheduling.is_due(
        run, clock.now()
    ):
        if job_run.issue_id != run.issue_id:
            job_run.update_fields(issue=run.issue_id)  # attributes the cost to the issue
        if run.state == AutomationRunState.ENDING:
            _poller.next_poll_at.pop(run.repo, None)  # its posts may trigger another automation
        steps.advance_run(run)
        result = f"{run.event} is {run.state}" + (f": {run.reason}" if run.reason else "")
    return result


# No health issue: an automation run counts its own failures and reports them on its issue.
KINDS = (
    RunHandler(
        RunKind.AUTOMATION, perform_automation_run, scheduling.compute_due_times, has_health=False
    ),
    *alerts.KINDS,
)
LOOPS = (
    Loop("automations", poll_repositories, min_interval_seconds=1),
    Loop("follow-up", follow_up.POLLER.poll_if_due, min_interval_seconds=1),
    *alerts.LOOPS,
)
