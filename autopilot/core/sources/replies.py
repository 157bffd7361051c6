"""The `ReplyChannel` protocol: answering an issue's thread at its source.

The `reply` tool saves a draft and requests approval for its envelope and body. After approval the
engine composes the draft again from the same arguments, and sends it if the envelope is unchanged.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from autopilot.core.sources.outgoing_files import OutgoingFile
from autopilot.models import Issue
from autopilot.settings.source_registry import SOURCES
from autopilot.utils.errors import AutopilotError

NEW_RECIPIENTS_FIELD = "new to the thread"  # an envelope field; such a reply always needs approval


class DeliveryUnknownError(AutopilotError):
    """The server received the message and did not confirm it. A retry could send it twice."""


class LoginRequiredError(AutopilotError):
    """Nothing was sent, and the same call can succeed after `autopilot login`."""


class ReplyChannel[Draft](Protocol):
    def has_thread(self, issue: Issue) -> bool:
        """Whether `issue` has items from this channel's source."""

    def compose_draft(
        self,
        issue: Issue,
        body: str,
        *,
        everyone: bool = False,
        cc: Sequence[str] = (),
        attachments: Sequence[OutgoingFile] = (),
        quote: bool = False,
    ) -> Draft:
        """Build a reply to the thread's last sender, or to `everyone` on that message.

        It has no side effect, and returns an equal draft until the thread gets a new message.
        `quote` appends that message. Raise AutopilotError for an option that the service lacks.
        """

    def build_envelope(self, draft: Draft) -> dict[str, str]:
        """Return the fields that an approval displays and is bound to. `to` is required."""

    def save_draft(self, issue: Issue, draft: Draft) -> None:
        """Store `draft` at the source, in place of the issue's earlier drafts. Idempotent."""

    def send_draft(self, issue: Issue, draft: Draft, before_send: Callable[[], None]) -> None:
        """Send the saved `draft` at most once, calling `before_send` just before it is submitted.

        Raise DeliveryUnknownError if the outcome is unknown. After any other error, including one
        from `before_send`, nothing was sent.
        """

    def find_sent_message(self, draft: Draft) -> str | None:
        """Return the id of the message that `draft` was sent as, if the source has one."""

    def list_sent_texts(self, issue: Issue, limit: int) -> list[str]:
        """Return the owner's newest messages to the person whom `issue` answers, newest first."""
        return []

    def find_edited_body(self, issue: Issue, draft: Draft) -> str | None:
        """Return the text of the saved `draft` if the owner has changed it at the source.

        `send_draft` must accept a draft that is composed with that text and is not saved again.
        """
        return None


def get_reply_channel(issue: Issue) -> ReplyChannel[Any]:
    for registration in SOURCES.values():
        if registration.reply_channel_type:
            channel: ReplyChannel[Any] = registration.import_type(registration.reply_channel_type)()
            if channel.has_thread(issue):
                return channel
    names = " or ".join(name for name, entry in SOURCES.items() if entry.reply_channel_type)
    raise AutopilotError(
        f"{issue.key} has no item from `source: {names}`; draft with the source's own tools"
    )
