"""Advances an automation run through its states. Each step is safe to repeat after a crash.

waiting   check that the event is still valid, without writing to GitHub
leasing   acquire the lease, set the labels and request a session (a review skips this state)
working   review; or run the gate and push, once the session has ended its turn
ending    post the outcome and the labels on GitHub, and release the lease

A step returns a `RunResult` to end the run, `SessionResumed` to wait for another turn, or None
after it has made its own transition. Exceptions are failures.
"""

from dataclasses import replace
from datetime import timedelta
from typing import Any

from autopilot.automations import (
    admission,
    coding,
    follow_up,
    labels,
    leasing,
    progress,
    responder,
    review,
    worker,
)
from autopilot.automations.enabled import find_run_settings
from autopilot.automations.progress import RunResult, SessionResumed
from autopilot.automations.scheduling import get_interruption
from autopilot.core.issues import conversation
from autopilot.integrations import github
from autopilot.integrations.github.issues import EventKind, GitHubIssue
from autopilot.models import Issue, db
from autopilot.models.automation import AutomationRun, AutomationRunState, Lease, RunOutcome
from autopilot.models.automation_notes import LabelRole, RunNotes
from autopilot.models.database import generate_uid
from autopilot.models.session import SessionState
from autopilot.sessions import failure_handling
from autopilot.sessions.launch import find_current_session
from autopilot.sessions.publishing import push
from autopilot.settings.automations import CodingSettings, IssueWorker, PollingSettings, PrReview
from autopilot.settings.secrets import redact_secrets
from autopilot.utils import clock
from autopilot.utils.errors import AutopilotError, PostponedError
from autopilot.utils.retry import RetryPolicy
from autopilot.utils.wakeups import wake_daemon

_RETRY_DELAY = timedelta(seconds=30)
_RETRY_POLICY = RetryPolicy.from_doubling(_RETRY_DELAY, timedelta(days=1), max_retries=2)
_SERVER_ERROR_RETRY_POLICY = replace(_RETRY_POLICY, max_retries=9)  # about four hours


def advance_run(run: AutomationRun) -> None:
    """Perform the next step of `run`. A failed step is retried, and finally blocks the run."""
    try:
        result = _perform_step(run)
    except push.PushForbiddenError as error:
        result = RunResult(RunOutcome.BLOCKED, f"Nothing was pushed: {error}.")
    except PostponedError as error:
        run.update_fields(
            not_before=error.until
            if isinstance(error, github.RateLimitError)
            else clock.now() + _RETRY_DELAY
        )
        raise
    except Exception as error:
        _record_failure(run, error)
        raise
    match result:
        case RunResult():
            _stop_run(run, result)
        case SessionResumed():
            Issue.update(outcome=None).where((Issue.id == run.issue_id) & Issue.claimed).execute()
            wake_daemon()
        case None:
            run.update_fields(failures=0)


def _perform_step(run: AutomationRun) -> RunResult | SessionResumed | None:
    settings = find_run_settings(run)
    if run.state == AutomationRunState.ENDED:
        _restart_run(run)
        return None
    if run.state == AutomationRunState.ENDING:
        _end_run(run, settings)
        return None
    if interruption := get_interruption(run, settings):
        return interruption
    assert settings
    if run.state == AutomationRunState.WAITING:
        return _admit_run(run, settings)
    if isinstance(settings, PrReview):
        return review.review_pull_request(run, settings)
    assert isinstance(settings, CodingSettings)
    if run.state == AutomationRunState.LEASING:
        return _start_coding(run, settings)
    if conversation.list_undelivered_messages(progress.require_run_issue(run)):
        return SessionResumed()
    return _get_coding_steps(run, settings).deliver_result(run, settings)


def _get_coding_steps(run: AutomationRun, settings: PollingSettings) -> coding.CodingSteps[Any]:
    if run.is_follow_up:
        return follow_up.STEPS
    return worker.STEPS if isinstance(settings, IssueWorker) else responder.STEPS


def _admit_run(run: AutomationRun, settings: PollingSettings) -> RunResult | None:
    remote = GitHubIssue(run.repo, run.number)
    if not github.find_json(remote.path):
        return RunResult(RunOutcome.SKIPPED, "it no longer exists on GitHub")
    if reason := admission.get_admission_refusal(run, settings, remote):
        return RunResult(RunOutcome.SKIPPED, reason)
    if isinstance(settings, PrReview):
        if review.was_reviewed(run, remote):
            return RunResult(RunOutcome.SKIPPED, "it has been reviewed")
        with db.atomic():
            progress.show_as_working(run, f"Review {run.subject}: {remote.data['title']}", remote)
            run.transition(AutomationRunState.WORKING, cause=run.event)
        return None
    related = admission.list_related_events(run, settings, remote)
    covered = {*run.notes.covered_events, *(event.key for event in related)}
    run.update_notes(covered_events=tuple(sorted(covered)))
    if reason := _get_coding_steps(run, settings).get_skip_reason(run, settings, remote):
        return RunResult(RunOutcome.SKIPPED, reason)
    authorised_at = max([run.authorised_at, *(event.at for event in related)])
    with db.atomic():
        if run.transition(AutomationRunState.LEASING, cause=run.event, authorised_at=authorised_at):
            run.update_notes(labels=labels.get_label_names(settings))
    return None


def _start_coding(run: AutomationRun, settings: CodingSettings) -> RunResult | None:
    if conflict := leasing.acquire_lease(run, settings.lease_minutes):
        return RunResult(RunOutcome.SKIPPED, conflict)
    remote, steps = GitHubIssue(run.repo, run.number), _get_coding_steps(run, settings)
    obsolete = (LabelRole.BLOCKED, LabelRole.PUNTED, *steps.consumed_labels)
    labels.update_labels(remote, run.notes.labels, add=[LabelRole.WORKING], remove=obsolete)
    has_brief = run.issue_id and progress.require_run_issue(run).options.repo
    if not has_brief:
        if isinstance(brief := steps.build_brief(run, settings, remote), RunResult):
            return brief
        if not settings.get_gate_command(run.repo):
            return coding.build_missing_gate_result(run)
        coding.request_session(run, settings, remote, brief)
    with db.atomic():
        coding.allow_turns(run, settings.max_turns)
        run.transition(AutomationRunState.WORKING, cause="it has the lease")
    return None


def _stop_run(run: AutomationRun, result: RunResult) -> None:
    with db.atomic():
        session = run.issue_id and find_current_session(progress.require_run_issue(run))
        if session and session.our_turn and session.state != SessionState.PARKED:
            failure_handling.park_session(session, result.outcome)
        progress.record_result(run, result)


def _end_run(run: AutomationRun, settings: PollingSettings | None) -> None:
    if isinstance(settings, PrReview) and run.event.startswith(EventKind.LABELED):
        remote, names = GitHubIssue(run.repo, run.number), labels.get_label_names(settings)
        labels.update_labels(remote, names, remove=[LabelRole.RE_REVIEW])
    coding.post_outcome(run)
    run.transition(AutomationRunState.ENDED, cause=run.outcome)


def _restart_run(run: AutomationRun) -> None:
    notes = RunNotes(
        is_restarted=True,
        covered_events=run.notes.covered_events,
        title=run.notes.title,
        feedback=run.notes.feedback,
    )
    run.transition(
        AutomationRunState.WAITING,
        cause="its issue was started again",
        uid=generate_uid(),
        notes=notes,
        outcome=RunOutcome.NONE,
        reason="",
    )


def _record_failure(run: AutomationRun, error: Exception) -> None:
    message = redact_secrets(str(error) if isinstance(error, AutopilotError) else repr(error))
    is_server_error = isinstance(error, github.RequestRejectedError) and error.status >= 500
    policy = _SERVER_ERROR_RETRY_POLICY if is_server_error else _RETRY_POLICY
    if policy.allows_retry(failures := run.failures + 1):
        run.update_fields(failures=failures, not_before=clock.now() + policy.get_delay(failures))
    elif run.state != AutomationRunState.ENDING:
        # `message` may contain local paths, so it is not posted on GitHub.
        reason = "Autopilot met an error. Its board has the details."
        _stop_run(run, RunResult(RunOutcome.BLOCKED, reason, message))
    else:
        with db.atomic():
            if run.issue_id:
                note = f"The outcome could not be posted on GitHub: {message}"
                conversation.post_note(progress.require_run_issue(run), note)
            Lease.delete().where(Lease.run == run).execute()  # its comment expires by itself
            run.transition(AutomationRunState.ENDED, cause=message, failures=0)
