"""Selects the automation runs that have a step due. It reads only the database, on every tick."""

from datetime import datetime
from enum import Enum, auto

from autopilot.automations import coding, progress
from autopilot.automations.enabled import find_run_settings
from autopilot.automations.progress import RunResult
from autopilot.core import holds
from autopilot.models import Issue
from autopilot.models.automation import (
    ACTIVE_STATES,
    UNFINISHED_STATES,
    AutomationRun,
    AutomationRunState,
    Feed,
    Lease,
    RunOutcome,
)
from autopilot.models.issue import IssueOutcome, IssueStatus
from autopilot.settings.automations import CodingSettings, PollingSettings, PrReview

MAX_SLOW_STEPS = 3  # concurrent; the remaining workers are for other jobs


class _StepCost(Enum):
    FAST = auto()
    SLOW = auto()  # a review or a gate


def get_job_name(run: AutomationRun) -> str:
    return f"{run.automation}:{run.subject}"


def list_current_runs() -> dict[str, AutomationRun]:
    """Return one run per job name: the active one, or else the oldest that is waiting."""
    unfinished = (
        AutomationRun.select()
        .where(AutomationRun.state.in_(UNFINISHED_STATES))
        .order_by(AutomationRun.id)
    )
    started = (Issue.status == IssueStatus.START) | (
        (Issue.status == IssueStatus.WORKING) & Issue.claimed
    )
    with_started_issue = AutomationRun.select().where(
        AutomationRun.issue.in_(Issue.select(Issue.id).where(started))
    )
    restarted = [run for run in with_started_issue if run.state == AutomationRunState.ENDED]
    current: dict[str, AutomationRun] = {}
    for run in sorted([*restarted, *unfinished], key=lambda run: run.state not in ACTIVE_STATES):
        current.setdefault(get_job_name(run), run)
    return current


def get_interruption(run: AutomationRun, settings: PollingSettings | None) -> RunResult | None:
    """Return the result of `run` if a setting, the owner, a limit or another run has ended it."""
    if not settings:
        return RunResult(
            RunOutcome.CANCELED, f"{run.automation} is no longer enabled for {run.repo}"
        )
    newer_feeds = Feed.filter(
        automation=run.automation, repo=run.repo, began_at__gt=run.authorised_at
    )
    if newer_feeds.exists() and not run.is_repeat:  # re-enabled while no daemon ran
        return RunResult(RunOutcome.CANCELED, f"{run.automation} was disabled after the event")
    if not run.issue_id:
        return None
    issue = progress.require_run_issue(run)
    if issue.status not in (IssueStatus.START, IssueStatus.WORKING):
        if issue.outcome == IssueOutcome.AWAITING_APPROVAL:
            return RunResult(
                RunOutcome.BLOCKED, "The agent needs its owner's approval on Autopilot's board."
            )
        if issue.outcome == IssueOutcome.FAILED:
            return RunResult(
                RunOutcome.BLOCKED, "The agent's session failed. Autopilot's board has the details."
            )
        return RunResult(RunOutcome.CANCELED, f"the owner moved it to {issue.status}")
    if run.state != AutomationRunState.WORKING or not isinstance(settings, CodingSettings):
        return None
    if not Lease.select().where(Lease.run == run).exists():
        return RunResult(RunOutcome.SKIPPED, "another run has taken the lease over")
    if not issue.outcome and coding.count_turns(issue) > run.notes.last_turn:
        return RunResult(
            RunOutcome.BLOCKED, f"The agent did not finish in its {run.notes.max_turns} turns."
        )
    return None


def _get_step_cost(run: AutomationRun) -> _StepCost | None:
    """Return the cost of the next step of `run`, or None if it has to wait."""
    settings = find_run_settings(run)
    can_wait = run.state in (AutomationRunState.WAITING, AutomationRunState.WORKING)
    if not can_wait or get_interruption(run, settings):
        return _StepCost.FAST
    if isinstance(settings, PrReview):
        hold = holds.find_ask_hold(settings.review_model, settings.review_agent, has_tools=True)
        return None if hold else _StepCost.SLOW
    assert isinstance(settings, CodingSettings)
    if run.state == AutomationRunState.WAITING:
        return None if coding.find_session_hold(settings) else _StepCost.FAST
    issue = progress.require_run_issue(run)
    return _StepCost.SLOW if issue.claimed and issue.outcome else None


def is_due(run: AutomationRun, now: datetime) -> bool:
    return run.not_before <= now and bool(_get_step_cost(run))


def compute_due_times(now: datetime) -> dict[str, datetime]:
    due, slow_count = {}, 0
    for name, run in list_current_runs().items():
        cost = _get_step_cost(run)
        slow_count += cost == _StepCost.SLOW and run.not_before <= now
        if cost == _StepCost.FAST or (cost and slow_count <= MAX_SLOW_STEPS):
            due[name] = run.not_before
    return due
