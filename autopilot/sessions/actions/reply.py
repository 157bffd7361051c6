"""The `reply` tool: send the draft that the session saved in the issue's thread."""

from collections.abc import Callable
from typing import Any

from autopilot.core.approvals.protocol import (
    EDITED_ARGUMENT,
    AllowRule,
    Call,
    CallDescription,
    MessageTool,
    OutcomeUnknownError,
)
from autopilot.core.sources.outgoing_files import OutgoingFile, read_outgoing_files
from autopilot.core.sources.replies import (
    NEW_RECIPIENTS_FIELD,
    DeliveryUnknownError,
    LoginRequiredError,
    ReplyChannel,
    get_reply_channel,
)
from autopilot.models.message_draft import MessageDraft
from autopilot.policy.own_tools import REPLY
from autopilot.utils.errors import AutopilotError, PostponedError

_ATTACHMENTS_FIELD = "attachments"


class ReplyTool:
    name = REPLY
    title = "Send the reply"
    is_idempotent = False
    wakes_session = False

    def compose_draft(self, call: Call, files: list[OutgoingFile]) -> tuple[ReplyChannel[Any], Any]:
        channel = get_reply_channel(call.issue)
        return channel, channel.compose_draft(
            call.issue,
            call.arguments["body"],
            everyone=call.arguments.get("everyone", False),
            cc=call.arguments.get("cc", ()),
            attachments=files,
            quote=call.arguments.get("quote", False),
        )

    def resolve_call(self, call: Call) -> tuple[ReplyChannel[Any], Any, dict[str, str]]:
        """Return the channel, the draft and the details that `call.arguments` resolve to now."""
        files = read_outgoing_files(call.issue, call.arguments.get("attachments", ()))
        channel, draft = self.compose_draft(call, files)
        details = channel.build_envelope(draft)
        if files:
            details[_ATTACHMENTS_FIELD] = "\n".join(file.format_fingerprint() for file in files)
        return channel, draft, details

    def describe_call(self, call: Call) -> CallDescription:
        """The details take precedence, since they list every recipient and each file's hash."""
        extra = {key: value for key, value in call.arguments.items() if key not in call.details}
        has_new_recipient = NEW_RECIPIENTS_FIELD in call.details
        warning = "It goes to someone who is new to the thread." if has_new_recipient else ""
        return CallDescription({**call.details, **extra}, warning)

    def execute_call(self, call: Call, record_start: Callable[[], None]) -> str:
        channel, draft, details = self.resolve_call(call)
        if details.get(_ATTACHMENTS_FIELD) != call.details.get(_ATTACHMENTS_FIELD):
            raise AutopilotError("nothing was sent: an attachment changed after the request")
        if details != call.details:
            raise AutopilotError(
                "nothing was sent: the thread has a newer message or other recipients than the "
                "request displayed"
            )
        try:
            if call.arguments.get(EDITED_ARGUMENT):
                channel.save_draft(call.issue, draft)
            channel.send_draft(call.issue, draft, record_start)
        except LoginRequiredError as error:
            raise PostponedError(str(error)) from None
        except DeliveryUnknownError as error:
            raise OutcomeUnknownError(str(error)) from None
        return self.record_sent_message(call, draft)

    def find_result(self, call: Call) -> str | None:
        channel, draft, _ = self.resolve_call(call)
        return self.record_sent_message(call, draft) if channel.find_sent_message(draft) else None

    def find_edited_body(self, call: Call) -> str | None:
        channel, draft, _ = self.resolve_call(call)
        return channel.find_edited_body(call.issue, draft)

    def build_allow_rule(self, call: Call) -> AllowRule:
        return AllowRule("allow", self.name)

    def record_sent_message(self, call: Call, draft: Any) -> str:
        recipient = call.details["to"]
        MessageDraft.record_sent_body(
            call.issue, self.name, call.arguments["body"], recipient=recipient
        )
        return f"Sent to {recipient}."


TOOL: MessageTool = ReplyTool()
