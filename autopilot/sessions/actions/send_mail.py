"""The `send_mail` tool: send a new mail or a forward that the session saved as a draft."""

from typing import Any, override

from autopilot.core.approvals.protocol import Call, MessageTool
from autopilot.core.sources.outgoing_files import OutgoingFile
from autopilot.core.sources.replies import ReplyChannel
from autopilot.models import Issue
from autopilot.models.issue import IssueKind
from autopilot.policy.own_tools import SEND_MAIL
from autopilot.sessions.actions.reply import ReplyTool
lazy from autopilot.integrations.mail import composing, identity, replies


class SendMailTool(ReplyTool):
    name = SEND_MAIL
    title = "Send the mail"

    @override
    def compose_draft(self, call: Call, files: list[OutgoingFile]) -> tuple[ReplyChannel[Any], Any]:
        arguments = call.arguments
        return replies.MailReplyChannel(), composing.compose_mail(
            call.issue,
            arguments["body"],
            to=arguments.get("to", ()),
            cc=arguments.get("cc", ()),
            subject=arguments.get("subject", ""),
            attachments=files,
            forward=arguments.get("forward", False),
            quote=arguments.get("quote", False),
            account_name=arguments.get("account", ""),
        )

    @override
    def record_sent_message(self, call: Call, draft: Any) -> str:
        """An issue without a thread follows this mail's, so that the answer reaches its session."""
        Issue.update(thread=identity.format_mid_url(draft.message_id)).where(
            (Issue.id == call.issue.id)
            & Issue.thread.is_null()
            & (Issue.kind == IssueKind.ORDINARY)
        ).execute()
        return super().record_sent_message(call, draft)


TOOL: MessageTool = SendMailTool()
