"""Following the edits that the owner makes to a draft at its source.

An approval names the text that was displayed, so an edit replaces the request with a new one.
"""

import logging

from autopilot.core.approvals import requests
from autopilot.core.approvals.protocol import MESSAGE_TOOLS, Call, get_message_tool
from autopilot.core.issues import conversation
from autopilot.core.sources import Source
from autopilot.models import Approval, db
from autopilot.models.approval import ApprovalState
from autopilot.models.comment import CommentKind
from autopilot.policy import approval_requests, own_tools
from autopilot.utils.errors import AutopilotError

log = logging.getLogger(__name__)
_checked_versions: dict[str, dict[str, str]] = {}  # by signal name, then by approval digest


def apply_draft_edits(source: Source) -> None:
    """Each check uses the network, so it is repeated only after the source's drafts changed."""
    name = source.signal.name
    waiting = [
        approval
        for approval in Approval.filter(
            Approval.number.is_null(False), state=ApprovalState.REQUESTED, tool__in=MESSAGE_TOOLS
        )
        if approval.tool != own_tools.REPLY or approval.issue.signal in (name, None)
    ]
    if not (waiting and (version := source.fetch_drafts_version())):
        return
    previous, checked = _checked_versions.get(name, {}), {}
    for approval in waiting:
        try:
            if previous.get(approval.digest) != version:
                _apply_edit(approval)
            checked[approval.digest] = version
        except AutopilotError as error:
            log.info("%s: cannot check the draft for edits: %s", approval.issue.key, error)
    _checked_versions[name] = checked


def _apply_edit(approval: Approval) -> None:
    if not (body := get_message_tool(approval.tool).find_edited_body(Call.from_approval(approval))):
        return
    # The edited text already contains what remains of the quotation.
    arguments = {key: value for key, value in approval.arguments.items() if key != "quote"}
    arguments["body"] = body
    if reason := approval_requests.get_size_refusal(arguments, approval.details):
        raise AutopilotError(reason)
    with db.atomic():
        if approval.reload_row().state != ApprovalState.REQUESTED:
            return
        issue = approval.issue.reload_row()
        requests.expire_request(approval, "you edited its draft")
        requests.create_request(issue, approval.tool, arguments, approval.details)
        issue.reload_row().update_fields(outcome=issue.outcome)  # the expiry cleared it
        paragraphs = requests.present_requests(issue, remind=False)
        conversation.post_paragraphs(issue, CommentKind.NOTE, paragraphs)
