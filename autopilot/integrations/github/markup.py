"""GitHub Markdown: sanitising outgoing text, and finding markers and commands in incoming text."""

import re

from autopilot.settings.secrets import redact_secrets
from autopilot.utils.text import truncate_with_notice

MAX_TEXT_LENGTH = 20_000
FINDING_MARKER = "<!-- autopilot finding -->"  # makes one of Autopilot's posts count as feedback

_ZERO_WIDTH_SPACE = "\u200b"
_ACTIVE_MARKUP = re.compile(
    r"""
      <(?=!--|img|picture|source|video)     # a forged marker, hidden text, or an image
    | !(?=\[)                               # an image, whose URL could exfiltrate data
    | (?<![\w.])@(?=\w)                     # a mention, or a command to a bot
    | ^[ \t]*/(?=[a-z])                     # a command to a bot, such as /merge
    | \b(?:clos|fi|resolv)(?=(?:e[sd]?|x|xe[sd]):?\s+(?:\S*\#\d|gh-\d|https?://))  # closes an issue
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_AUTOPILOT_MARKER = re.compile(r"^<!-- autopilot[ -]", re.MULTILINE)
_HIDDEN_TEXT = re.compile(
    r"<!--.*?(?:-->|\Z)|[\u200b\u202a-\u202e\u2060-\u2069\U000e0000-\U000e007f]", re.DOTALL
)
_CODE_OR_QUOTE = re.compile(r"^ {0,3}(```|~~~)(?s:.*?)(?:\1|\Z)|`[^`\n]+`|^ {0,3}>.*", re.MULTILINE)
_MENTION = re.compile(r"(?<![\w/@.-])@autopilot(?![\w/-])", re.IGNORECASE)
_RE_REVIEW = re.compile(r"^[ \t]*/autopilot[ \t]+re-?review\b", re.IGNORECASE | re.MULTILINE)


def neutralize_markup(text: str) -> str:
    """Disable mentions, bot commands, closing keywords and images with zero-width spaces."""
    return _ACTIVE_MARKUP.sub(lambda match: match[0] + _ZERO_WIDTH_SPACE, text)


def sanitize_text(text: str, limit: int = MAX_TEXT_LENGTH) -> str:
    """Make the output of a model or a command safe to post under the owner's account."""
    return neutralize_markup(truncate_with_notice(redact_secrets(text), limit))


def has_autopilot_marker(text: str) -> bool:
    """Autopilot posts under the owner's account, so only the marker identifies its posts."""
    return bool(_AUTOPILOT_MARKER.search(text))


def strip_hidden_text(text: str) -> str:
    """Remove HTML comments and invisible characters, which a reader of the page cannot see."""
    return _HIDDEN_TEXT.sub("", text).strip()


def mentions_autopilot(text: str) -> bool:
    return bool(_MENTION.search(_extract_prose(text)))


def asks_for_review(text: str) -> bool:
    return bool(_RE_REVIEW.search(_extract_prose(text)))


def _extract_prose(text: str) -> str:
    """Return a person's visible `text` without code and quotations."""
    return "" if has_autopilot_marker(text) else _CODE_OR_QUOTE.sub("", strip_hidden_text(text))
