"""The results of a run's steps, and the local issue that shows the run on the board."""

from dataclasses import dataclass

from autopilot.core.issues import conversation
from autopilot.core.issues.lifecycle import add_link, create_issue, move_issue
from autopilot.integrations.github.issues import GitHubIssue
from autopilot.models import ENGINE, Blocker, Issue, db
from autopilot.models.automation import AutomationRun, AutomationRunState, RunOutcome
from autopilot.models.issue import IssueKind, IssueOutcome, IssueStatus, LinkKind
from autopilot.settings.secrets import redact_secrets
from autopilot.utils.quoting import format_single_line

_SESSION_BLOCKER = "its automation"  # a stored blocker that prevents a session from starting


@dataclass(frozen=True)
class RunResult:
    """Ends a run. `reason` may be posted on GitHub; `detail` appears only on the board."""

    outcome: RunOutcome
    reason: str
    detail: str = ""


class SessionResumed:
    """The result of the session's last turn is obsolete, so the run waits for the next turn."""


def require_run_issue(run: AutomationRun) -> Issue:
    issue: Issue = Issue.get_by_id(run.issue_id)
    return issue


def ensure_run_issue(run: AutomationRun, title: str, remote: GitHubIssue | None = None) -> Issue:
    """Return the run's issue. A new one is in Start, blocked until `allow_session` is called."""
    if run.issue_id:
        return require_run_issue(run)
    url = remote.data["html_url"] if remote else None
    earlier_ids = AutomationRun.select(AutomationRun.issue).filter(**run.scope)
    with db.atomic():
        for earlier in Issue.select().where(Issue.id.in_(earlier_ids)):
            if earlier.status == IssueStatus.REVIEW:
                move_issue(earlier, IssueStatus.CANCELED, cause=f"superseded by {run.event}")
        issue = create_issue(
            title,
            status=IssueStatus.START,
            actor=ENGINE,
            cause=run.event,
            url=url,
            kind=IssueKind.AUTOMATION,
            signal=run.automation,
            max_retries=2,
        )
        Blocker.create(issue=issue, outside=_SESSION_BLOCKER)
        if url:
            add_link(issue, url, run.subject, kind=LinkKind.SOURCE, actor=ENGINE)
        run.update_fields(issue=issue)
    return require_run_issue(run)


def show_as_working(run: AutomationRun, title: str, remote: GitHubIssue | None = None) -> None:
    """Put the run's issue in Working without a session."""
    with db.atomic():
        if (issue := ensure_run_issue(run, title, remote)).status == IssueStatus.START:
            move_issue(issue, IssueStatus.WORKING, cause=run.event)


def allow_session(issue: Issue) -> None:
    is_session_blocker = (Blocker.issue == issue) & (Blocker.outside == _SESSION_BLOCKER)
    Blocker.delete().where(is_session_blocker).execute()


def record_result(run: AutomationRun, result: RunResult) -> None:
    """Store `result` on the run and its issue. The `ending` step then posts it on GitHub."""
    reason = redact_secrets(result.reason)
    cause = format_single_line(reason, 300)
    with db.atomic():
        if not run.issue_id and result.outcome.needs_person:
            show_as_working(run, f"{run.automation}: {run.subject}")
        if run.issue_id:
            _update_issue(require_run_issue(run), result, cause)
        is_unstarted = run.state == AutomationRunState.WAITING and not run.issue_id
        state = AutomationRunState.SKIPPED if is_unstarted else AutomationRunState.ENDING
        run.transition(state, cause=cause, outcome=result.outcome, reason=reason, failures=0)


def _update_issue(issue: Issue, result: RunResult, cause: str) -> None:
    note = f"{result.outcome.capitalize()}: {result.reason}\n\n{result.detail}"
    conversation.post_note(issue, note.strip())
    if issue.status == IssueStatus.START:
        move_issue(issue, IssueStatus.WORKING, cause=cause)
    if issue.status != IssueStatus.WORKING:
        return  # the owner or the reconciler has already moved it
    if result.outcome == RunOutcome.DONE:
        move_issue(issue, IssueStatus.DONE, cause=cause, outcome=IssueOutcome.DONE)
    elif result.outcome.needs_person:
        move_issue(issue, IssueStatus.REVIEW, cause=cause, outcome=IssueOutcome(result.outcome))
    else:
        move_issue(issue, IssueStatus.CANCELED, cause=cause, outcome=None)
