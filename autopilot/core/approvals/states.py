"""A request's state as the owner reads it, derived from its approval and its call."""

from enum import StrEnum

from autopilot.core.approvals import display
from autopilot.models import Approval, Issue
from autopilot.models.approval import UNSETTLED, ApprovalState, OutwardCall
from autopilot.policy import connectors, own_tools


class RequestState(StrEnum):
    WAITING = "waiting"
    APPROVED = "approved"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    UNKNOWN = "unknown"
    ALLOWED = "allowed"
    DECLINED = "declined"
    EXPIRED = "expired"


_LABELS = {
    RequestState.APPROVED: "approved, not yet made",
    RequestState.UNKNOWN: "outcome unknown",
    RequestState.ALLOWED: "allowed by a rule",
}


def get_state(approval: Approval) -> RequestState:
    if approval.state == ApprovalState.REQUESTED:
        return RequestState.WAITING
    if approval.state != ApprovalState.USED:
        return RequestState(approval.state)
    if approval.tool == own_tools.REQUEST_HOST:
        return RequestState.DONE
    if call := OutwardCall.get_or_none(approval=approval) or _find_call_under_rule(approval):
        if call.outcome:
            return RequestState(call.outcome)
        return RequestState.UNKNOWN if call.reported else RequestState.RUNNING
    is_recorded = connectors.has_external_effect(approval.tool, approval.arguments)
    return RequestState.APPROVED if is_recorded else RequestState.ALLOWED


def _find_call_under_rule(approval: Approval) -> OutwardCall | None:
    """After `approve always`, the session makes the call under the rule, not the approval."""
    call = OutwardCall.find_latest(approval.issue_id, approval.tool, approval.arguments)
    return call if call and call.at >= approval.since else None


def list_states(issue: Issue) -> list[dict[str, object]]:
    """Return every request that was displayed on `issue`, oldest first."""
    numbered = Approval.filter(Approval.number.is_null(False), issue=issue)
    return [
        {
            "number": approval.number,
            "tool": approval.tool,
            "title": display.get_tool_title(approval.tool, approval.arguments),
            "state": (state := get_state(approval)).value,
            "label": _LABELS.get(state, state.value),
            "can_decline": approval.state in UNSETTLED,
        }
        for approval in numbered.order_by(Approval.number)
    ]
