"""Writing messages to the outbox. A message displays at most one request, and displays it last."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from autopilot.control.buttons import MAX_FOOTER_LENGTH
from autopilot.core.approvals import display, requests
from autopilot.core.control import pairing
from autopilot.core.control.protocol import MAX_BUTTONS
from autopilot.core.issues.links import get_issue_url
from autopilot.models import Approval, Comment, Issue
from autopilot.models.approval import ApprovalState
from autopilot.models.comment import CommentKind
from autopilot.models.control import ControlMessage, ControlMessageState
from autopilot.models.control_values import MessageContent
from autopilot.models.notification import Notification, NotificationEvent
from autopilot.settings.secrets import redact_secrets
from autopilot.utils.text import replace_surrogates, truncate_with_notice

MAX_TEXT_CHARACTERS = 10_000  # of a briefing or an answer, which is split across messages
_MAX_DESCRIPTION_CHARACTERS = 1500


def measure_text(text: str) -> int:
    """Return the length in UTF-16 code units, which is how chat services count."""
    return len(text.encode("utf-16-le")) // 2


def split_text(text: str, limit: int) -> Iterator[str]:
    """Yield non-blank parts of at most `limit` code units, split at line ends where possible."""
    while text:
        part = text[:limit].encode("utf-16-le")[: 2 * limit].decode("utf-16-le", "ignore")
        if len(part) < len(text) and (index := part.rfind("\n")) > len(part) // 2:
            part = part[: index + 1]
        text = text[len(part) :]
        if part.strip():
            yield part.rstrip()


@dataclass(frozen=True)
class Chat:
    channel: str
    chat_id: str

    @property
    def text_limit(self) -> int:
        return pairing.get_channel(self.channel).max_text_length - MAX_FOOTER_LENGTH

    def enqueue_message(
        self, content: MessageContent, issue: Issue | None, approval: Approval | None = None
    ) -> None:
        ControlMessage.create_in_state(
            ControlMessageState.PENDING,
            cause=issue.key if issue else "an answer",
            channel=self.channel,
            chat_id=self.chat_id,
            content=content,
            issue=issue,
            approval=approval,
        )

    def enqueue_text(
        self, text: str, issue: Issue | None = None, *, issue_ids: Sequence[int] = ()
    ) -> None:
        """A reply to the message is a comment on `issue`. Each of `issue_ids` gets a button."""
        last_part = self._enqueue_leading_parts(text, issue)
        content = MessageContent(last_part, issue_ids=tuple(issue_ids[:MAX_BUTTONS]))
        self.enqueue_message(content, issue)

    def _enqueue_leading_parts(self, text: str, issue: Issue | None) -> str:
        """Enqueue all parts of `text` but the last, and return that one."""
        text = truncate_with_notice(replace_surrogates(redact_secrets(text)), MAX_TEXT_CHARACTERS)
        *parts, last_part = split_text(text, self.text_limit)
        for part in parts:
            self.enqueue_message(MessageContent(part), issue)
        return last_part

    def enqueue_issue(self, issue: Issue, title: str = "", body: str = "") -> None:
        """Display `body`, by default the last briefing or the description, and the requests."""
        body = body or _get_latest_text(issue)
        introduction = self._enqueue_leading_parts(
            f"{issue.key} {title or issue.title}\n{get_issue_url(issue)}\n\n{body}", issue
        )
        approvals = display.list_displayed(issue, ApprovalState.REQUESTED)
        if not approvals:
            self.enqueue_message(MessageContent(introduction, has_issue_buttons=True), issue)
        for approval in approvals:
            text, is_whole = self._format_request(issue, approval)
            if introduction and measure_text(f"{introduction}\n\n{text}") <= self.text_limit:
                text = f"{introduction}\n\n{text}"
            elif introduction:
                self.enqueue_message(MessageContent(introduction), issue)
            introduction = ""
            content = MessageContent(
                text, has_issue_buttons=approval is approvals[-1], shows_whole_request=is_whole
            )
            self.enqueue_message(content, issue, approval)

    def _format_request(self, issue: Issue, approval: Approval) -> tuple[str, bool]:
        """Return the text, and whether it contains the whole call."""
        request = display.describe_request(approval)
        heading = f"━━ {issue.key}, request {request.number}: {request.title}"
        text = replace_surrogates("\n".join(filter(None, (heading, request.text, request.warning))))
        if measure_text(text) <= self.text_limit:
            return text, True
        advice = f"It is too long to display here. Read and approve it at {get_issue_url(issue)}"
        return f"{heading}\n{advice}", False

    def enqueue_notification(self, row: Notification) -> None:
        if not row.issue:
            text = "\n".join(filter(None, (row.title, row.body, row.link)))
            self.enqueue_text(text, issue_ids=row.details.issue_ids)
        elif row.event in (NotificationEvent.BRIEFING, NotificationEvent.URGENT):
            self.enqueue_issue(row.issue, row.title)
        else:
            self.enqueue_issue(row.issue, row.title, row.body)


def _get_latest_text(issue: Issue) -> str:
    briefings = Comment.filter(issue=issue, kind=CommentKind.BRIEFING)
    if not (briefing := briefings.order_by(Comment.id.desc()).first()):
        return truncate_with_notice(redact_secrets(issue.description), _MAX_DESCRIPTION_CHARACTERS)
    # The requests are displayed from their rows, not from the briefing's Markdown.
    text, heading, _ = str(briefing.body).rpartition(f"\n\n{requests.HEADING}\n\n")
    return text if heading and Approval.filter(issue=issue).exists() else str(briefing.body)
