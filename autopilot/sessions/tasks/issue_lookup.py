"""Issue queries that include the tasks in files that have not been synchronized yet."""

from collections.abc import Sequence

from autopilot.core.issues.lifecycle import find_issue, require_issue
from autopilot.core.queries.issues import IssueSummary, list_issues
from autopilot.models import Issue
from autopilot.models.issue import IssueStatus
from autopilot.sessions.tasks import unread
from autopilot.utils.errors import AutopilotError


def list_issues_and_tasks(
    statuses: Sequence[IssueStatus],
    limit: int | None,
    *,
    workstream: str = "",
    is_snoozed: bool | None = None,
) -> list[IssueSummary]:
    """Insert each unread task into Start at its position in the queue."""
    rows = list_issues(statuses, limit, workstream=workstream, is_snoozed=is_snoozed)
    if IssueStatus.START in statuses and not is_snoozed and (tasks := unread.list_unread_tasks()):
        rows += [task for task in tasks if workstream in ("", task.workstream)]
        rows.sort(
            key=lambda row: (
                statuses.index(row.status),
                row.status == IssueStatus.START and row.rank,
            )
        )
    return rows


def require_synchronized_issue(key: str) -> Issue:
    """Like `require_issue`, with a specific error if `key` exists only in a task file."""
    if not find_issue(key) and any(task.key == key.lower() for task in unread.list_unread_tasks()):
        raise AutopilotError(
            f"{key} is in a task file that `autopilot run` or `up` has not read yet"
        )
    return require_issue(key)
