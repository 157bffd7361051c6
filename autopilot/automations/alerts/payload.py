"""Parses Alertmanager's notifications, and routes alerts to repositories."""

import hashlib
import json
import re

import msgspec

from autopilot.models.alert_content import AlertContent, AlertStatus
from autopilot.settings.automations import AlertTriage
from autopilot.utils.errors import AutopilotError
from autopilot.utils.quoting import format_single_line
from autopilot.utils.text import truncate_with_notice

MAX_BYTES = 16 * 2**20
MAX_ALERTS = 10_000
MAX_PAIRS = 100  # labels, and annotations
MAX_VALUE_LENGTH = 4000
SERVICE_LABELS = (
    *("service", "service_name", "job", "workload", "app"),
    *("container", "deployment", "binary", "component"),
)


class InvalidPayloadError(AutopilotError):
    pass


class _ReceivedAlert(AlertContent, frozen=True, rename="camel"):
    """A sender must supply these fields."""

    status: AlertStatus
    labels: dict[str, str]


class _Notification(msgspec.Struct, rename="camel"):
    alerts: list[_ReceivedAlert]
    truncated_alerts: int = 0


def parse_notification(data: bytes) -> list[AlertContent]:
    if len(data) > MAX_BYTES:
        raise InvalidPayloadError(f"the notification is over the limit of {MAX_BYTES:,} bytes")
    try:
        notification = msgspec.json.decode(data.decode("utf-8-sig"), type=_Notification)
    except (ValueError, RecursionError) as error:
        raise InvalidPayloadError(
            f"this is not an Alertmanager notification: {format_single_line(str(error), 200)}; "
            "send the JSON of a webhook receiver"
        ) from None
    if len(notification.alerts) > MAX_ALERTS:
        raise InvalidPayloadError(
            f"it has over the limit of {MAX_ALERTS:,} alerts; make smaller groups"
        )
    return [_normalize_alert(alert, notification.truncated_alerts) for alert in notification.alerts]


def _normalize_alert(alert: AlertContent, truncated_count: int) -> AlertContent:
    fingerprint = alert.fingerprint
    if not re.fullmatch(r"[0-9A-Za-z]{1,64}", fingerprint):  # other senders of this format
        identity = fingerprint or json.dumps(alert.labels, sort_keys=True)
        fingerprint = hashlib.sha256(identity.encode()).hexdigest()[:16]
    return AlertContent(
        alert.status,
        _truncate_pairs(alert.labels),
        _truncate_pairs(alert.annotations or {}),
        format_single_line(alert.starts_at, 64),
        format_single_line(alert.ends_at, 64),
        format_single_line(alert.generator_url, MAX_VALUE_LENGTH),
        fingerprint,
        truncated_count,
    )


def _truncate_pairs(pairs: dict[str, str]) -> dict[str, str]:
    names = sorted(pairs, key=lambda name: name not in ("alertname", "repo", *SERVICE_LABELS))
    truncated = {
        format_single_line(name, 200): truncate_with_notice(
            pairs[name].replace("\0", ""), MAX_VALUE_LENGTH
        )
        for name in names[:MAX_PAIRS]
    }
    omitted_count = len(pairs) - MAX_PAIRS
    return truncated | ({"[cut]": f"{omitted_count:,} more"} if omitted_count > 0 else {})


def route_alert(alert: AlertContent, settings: AlertTriage) -> tuple[str, str]:
    """Return the repository, which is empty for a local issue, and the reason."""
    listed = {*settings.service_repos.values(), settings.default_repo}
    if (labelled_repo := alert.labels.get("repo", "").strip().lower()) and labelled_repo in listed:
        return labelled_repo, "its `repo` label names it"
    for label in SERVICE_LABELS:
        if repo := settings.service_repos.get(alert.labels.get(label, "").strip().lower()):
            return repo, f"`service_repos` lists its `{label}` label"
    if settings.default_repo:
        return settings.default_repo, "it is `default_repo`"
    return "", "nothing maps it to a repository"
