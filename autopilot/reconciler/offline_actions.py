"""Effects of the owner's commands that the daemon would apply, for when none is running."""

from autopilot.core.issues import conversation
from autopilot.models import Issue, Session
from autopilot.models.session import LIVE
from autopilot.policy import approval_replies
from autopilot.utils.errors import AutopilotError
from autopilot.utils.wakeups import is_daemon_running
lazy from autopilot.core.approvals import execution
lazy from autopilot.reconciler.passes import STOPPING, run_pass


def stop_sessions_without_daemon() -> None:
    """Close or park the sessions that must stop. They keep running after the daemon exits."""
    if is_daemon_running() or not Session.filter(Session.state.in_(LIVE)).exists():
        return
    if errors := run_pass(STOPPING).errors:
        raise AutopilotError(f"{errors[0]}; `autopilot reconcile` tries again")


def submit_comment(issue: Issue, body: str, *, cause: str) -> Issue:
    """Add `body` as an instruction. If it approves a call, execute that. Return the new row."""
    conversation.add_instruction(issue, body, cause=cause)
    if approval_replies.parse_reply(body):
        execution.execute_without_daemon(issue)
    return issue.reload_row()
