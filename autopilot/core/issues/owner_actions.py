"""Changes that the owner makes to an issue, from the command line or the board."""

from collections.abc import Sequence

from autopilot.core.issues import lifecycle
from autopilot.models import OWNER, Issue, db
from autopilot.models.issue import IssueOutcome, IssueStatus
from autopilot.utils.errors import AutopilotError
lazy from autopilot.settings.workstreams import workstreams


def move_issues(keys: Sequence[str], status: IssueStatus, *, cause: str) -> list[Issue]:
    """Move all of `keys`, or none if one is unknown."""
    with db.atomic():
        return [lifecycle.move_as_owner(key, status, cause) for key in keys]


def retry_issue(key: str, *, cause: str) -> Issue:
    """Reset `attempts` and `not_before`, and move the issue to Start."""
    with db.atomic():
        issue = lifecycle.require_issue(key)
        if issue.status in (IssueStatus.WORKING, IssueStatus.DONE):
            raise AutopilotError(f"{issue.key} is {issue.status}; use `autopilot start` instead")
        issue.update_fields(attempts=0, not_before=None)
        lifecycle.move_issue(issue, IssueStatus.START, actor=OWNER, cause=cause)
    return issue


def edit_issue(
    key: str,
    *,
    cause: str,
    status: IssueStatus | None = None,
    workstream: str | None = None,
    priority: int | None = None,
) -> Issue:
    """Set the fields that are not None, in one transaction. An empty `workstream` clears it."""
    name = workstreams.load_required(workstream).name if workstream else None
    with db.atomic():
        issue = lifecycle.require_issue(key)
        if workstream is not None:
            lifecycle.set_workstream(issue, name, actor=OWNER, cause=cause)
        if priority is not None:
            lifecycle.set_priority(issue, priority, actor=OWNER, cause=cause)
        if status is not None:
            lifecycle.move_issue(issue, status, actor=OWNER, cause=cause)
    return issue


def is_receiving_comments(issue: Issue) -> bool:
    """Return whether a new comment reaches a session without a move to Start."""
    return issue.is_open and issue.outcome != IssueOutcome.PAUSED
