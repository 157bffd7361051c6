"""Formats issues and comments for alerts. Text from an alert is never interpreted as markup."""

import re

from autopilot.integrations.github.markup import sanitize_text
from autopilot.models.alert_content import AlertContent
from autopilot.utils.quoting import format_code_block

_FINGERPRINT = re.compile(r"Alert fingerprint: ([0-9A-Za-z]+)")
_LINK = re.compile(r"https?://[\w.~:/?#@!$&'()*+,;=%-]+", re.ASCII)


def format_title(alert: AlertContent) -> str:
    return sanitize_text(alert.title)[:255]


def find_fingerprint(body: str | None) -> str | None:
    """Return only the first match, because an annotation may contain another fingerprint."""
    match = _FINGERPRINT.search(body or "")
    return match[1] if match else None


def format_issue_body(alert: AlertContent) -> str:
    parts = [f"Alert fingerprint: {alert.fingerprint}", _format_fields(alert)]
    if _LINK.fullmatch(alert.generator_url):
        parts.append(f"Source: <{sanitize_text(alert.generator_url)}>")
    if alert.truncated_count > 0:
        parts.append(
            f"Alertmanager left {alert.truncated_count:,} more alerts out of this "
            "notification. Set `max_alerts: 0` on its receiver to have them all filed."
        )
    return "\n\n".join(parts)


def format_update(alert: AlertContent) -> str:
    return f"**{'Still firing' if alert.is_firing else 'Resolved'}**\n\n{_format_fields(alert)}"


def _format_fields(alert: AlertContent) -> str:
    times = {"started": alert.starts_at, "ended": "" if alert.is_firing else alert.ends_at}
    blocks = (
        "\n".join(f"{name}: {value}" for name, value in pairs.items() if value)
        for pairs in (times, alert.labels, alert.annotations or {})
    )
    return format_code_block(sanitize_text("\n\n".join(filter(None, blocks))))
