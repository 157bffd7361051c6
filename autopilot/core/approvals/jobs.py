"""Executing approved calls, expiring old requests, and reporting turns that had no briefing."""

from autopilot.core.approvals import execution, outward_calls, requests
from autopilot.core.issues import conversation
from autopilot.core.runs.kinds import Loop
from autopilot.models import Issue, db
from autopilot.models.comment import CommentKind

_IDLE_INTERVAL_SECONDS = 600
# A session that has stopped since a call was made will never learn the call's outcome.
_UNREPORTED_ISSUES_SQL = """
WITH unreported(issue_id, at) AS (
    SELECT issue_id, at FROM outward_call WHERE NOT reported AND uid NOT LIKE 'approval:%'
    UNION ALL SELECT issue_id, '' FROM approval WHERE state = 'requested' AND number IS NULL
)
SELECT DISTINCT i.id FROM unreported u CROSS JOIN issue i ON i.id = u.issue_id
WHERE NOT i.claimed AND NOT EXISTS (
    SELECT 1 FROM session WHERE issue_id = i.id AND (
        state IN ('starting', 'running')
        OR state = 'idle' AND (ending != '{}' OR stopped_at < u.at)))
"""


def expire_and_report_requests() -> float:
    requests.expire_old_requests()
    if db.execute_sql(_UNREPORTED_ISSUES_SQL).fetchall():
        with db.atomic():
            for (issue_id,) in db.execute_sql(_UNREPORTED_ISSUES_SQL).fetchall():
                issue = Issue.get_by_id(issue_id)
                paragraphs = outward_calls.report_calls(issue) + requests.present_requests(
                    issue, remind=False
                )
                conversation.post_paragraphs(issue, CommentKind.NOTE, paragraphs)
    return _IDLE_INTERVAL_SECONDS


KINDS = (execution.KIND,)
LOOPS = (Loop("approvals", expire_and_report_requests, min_interval_seconds=1),)
