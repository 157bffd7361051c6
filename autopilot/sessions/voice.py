"""Examples of how the owner writes, for sessions whose issue can be answered.

Earlier drafts come from the database, and go into the system prompt. The owner's recent messages
come from the source, so the `issue` tool fetches them and no launch waits for the network.
"""

from datetime import timedelta

from autopilot import prompts
from autopilot.core.queries.draft_pairs import list_draft_pairs
from autopilot.core.sources.replies import get_reply_channel
from autopilot.models import Issue
from autopilot.models.issue import IssueKind
from autopilot.models.message_draft import MessageDraft
from autopilot.settings.secrets import redact_secrets
from autopilot.signals.dream.corrections import extract_significant_words
from autopilot.utils import clock
from autopilot.utils.errors import AutopilotError
from autopilot.utils.quoting import quote_json
from autopilot.utils.text import truncate_to_fit

MAX_EXAMPLES = 3  # of each kind
MAX_EXAMPLE_CHARACTERS = 2000
_MAX_CANDIDATES = 300
_LOOKBACK_PERIOD = timedelta(days=365)


def format_voice_section(issue: Issue) -> str:
    """Return an empty string for an issue that has no thread to answer."""
    if (recipient := _find_recipient(issue)) is None:
        return ""
    lines = [_format_pair(pair) for pair in _select_pairs(issue, recipient)]
    return prompts.render("voice", pairs="\n".join(lines) or "None yet.").strip()


def fetch_recent_messages(issue: Issue) -> list[str] | str:
    """Return what the owner last wrote to the person whom `issue` answers, or an error message."""
    if _find_recipient(issue) is None:
        return []
    try:
        texts = get_reply_channel(issue).list_sent_texts(issue, MAX_EXAMPLES)
    except AutopilotError as error:
        return redact_secrets(f"unavailable: {error}")
    return [_format_excerpt(text) for text in texts]


def _find_recipient(issue: Issue) -> str | None:
    """An automation's session may publish what it reads, so it gets no correspondence."""
    if issue.kind != IssueKind.ORDINARY or not issue.signal:
        return None
    try:
        channel = get_reply_channel(issue)
        return channel.build_envelope(channel.compose_draft(issue, "placeholder"))["to"]
    except AutopilotError:
        return None


def _select_pairs(issue: Issue, recipient: str) -> list[MessageDraft]:
    """Rank by recipient, then by whether the owner edited it, workstream, topic and recency."""
    title_words = extract_significant_words(issue.title)

    def get_relevance(pair: MessageDraft) -> tuple[bool, bool, bool, int]:
        return (
            pair.recipient == recipient,
            pair.sent_body != pair.body,
            pair.issue.workstream == issue.workstream,
            len(title_words & extract_significant_words(pair.issue.title)),
        )

    pairs = list_draft_pairs(clock.now() - _LOOKBACK_PERIOD, _MAX_CANDIDATES)
    return sorted(pairs, key=get_relevance, reverse=True)[:MAX_EXAMPLES]


def _format_pair(pair: MessageDraft) -> str:
    texts = {"draft": pair.body, "sent": pair.sent_body or ""}
    if pair.sent_body == pair.body:
        texts = {"sent_unchanged": pair.body}
    excerpts = {key: _format_excerpt(text) for key, text in texts.items()}
    return quote_json({"to": pair.recipient} | excerpts)


def _format_excerpt(text: str) -> str:
    return truncate_to_fit(redact_secrets(text), MAX_EXAMPLE_CHARACTERS)
