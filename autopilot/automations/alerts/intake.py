"""Stores a notification's alerts, and drops repeats.

Repeats are detected per alert and not per group. Alertmanager resends a whole group whenever an
alert joins it, so in a storm every other alert would get a comment each time.
"""

from datetime import timedelta

from autopilot.automations.alerts import access
from autopilot.models import db
from autopilot.models.alert_content import AlertContent
from autopilot.models.database import generate_uid
from autopilot.models.github import Alert, AlertState
from autopilot.utils import clock
from autopilot.utils.errors import AutopilotError

REPEAT_WINDOW = timedelta(hours=4)
MAX_WAITING = 20_000


def find_known_events(alerts: list[AlertContent]) -> set[tuple[str, str]]:
    """Return the stored (fingerprint, event) pairs that make one of `alerts` a repeat."""
    recent = (Alert.at > clock.now() - REPEAT_WINDOW) | (Alert.state == AlertState.RECEIVED)
    has_fingerprint = Alert.fingerprint.in_([alert.fingerprint for alert in alerts])
    is_relevant = has_fingerprint & recent & (Alert.at >= access.get_enabled_time())
    rows = Alert.select(Alert.fingerprint, Alert.event).where(is_relevant)
    return {(row.fingerprint, row.event) for row in rows}


def store_alerts(alerts: list[AlertContent]) -> int:
    """Store `alerts` in one transaction, and return the number of new ones."""
    notification, new_count = generate_uid(), 0
    with db.atomic():
        if Alert.filter(state=AlertState.RECEIVED).count() >= MAX_WAITING:
            raise AutopilotError(f"{MAX_WAITING:,} alerts wait to be filed; see `autopilot status`")
        seen = find_known_events(alerts)
        for alert in alerts:
            if (alert.fingerprint, alert.event) not in seen:
                seen.add((alert.fingerprint, alert.event))
                new_count += 1
                Alert.create_in_state(
                    AlertState.RECEIVED,
                    actor="alertmanager",
                    cause=f"{alert.status}: {alert.title}",
                    notification=notification,
                    fingerprint=alert.fingerprint,
                    event=alert.event,
                    content=alert,
                )
    return new_count
