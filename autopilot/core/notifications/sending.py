"""Sending notifications. Each channel is retried until it accepts the message once."""

import hashlib
import logging
import re
from collections.abc import Callable
from datetime import timedelta
from functools import partial

from autopilot.core.issues.links import get_issue_url
from autopilot.core.notifications import attention, channels, presence
from autopilot.core.notifications.channels import Message
from autopilot.core.runs import health
from autopilot.models import Issue, Job
from autopilot.models.control import Pairing
from autopilot.models.notification import Notification, NotificationEvent, NotificationState
from autopilot.settings.config import get_config
from autopilot.settings.notification_settings import EVENTS
from autopilot.settings.secrets import get_secret, redact_secrets
from autopilot.utils import clock, locks
from autopilot.utils.errors import AutopilotError
from autopilot.utils.quoting import format_single_line
from autopilot.utils.retry import RetryPolicy
from autopilot.utils.text import truncate_to_fit

log = logging.getLogger(__name__)
MAX_BODY_CHARACTERS = 1500
CHANNEL_JOB_KIND = "channel"  # `channel:NAME` is the health record of a channel that fails
_RETRY_POLICY = RetryPolicy.from_seconds(5, 30, 120, 600, 1800, max_retries=340)  # one week awake
_REPORT_AFTER_ATTEMPTS = 12  # four hours awake, so that a short time offline opens no issue
_RETRIES_PER_FLUSH = 3  # each may wait for a timeout, which would delay new notifications
_LINK_TIMEOUT = timedelta(seconds=10)  # for a new issue to get its address in Linear
_IS_RELEASED = (Notification.state == NotificationState.PENDING) & (
    Notification.released_at.is_null(False)
)


def get_channels(event: NotificationEvent) -> dict[str, Callable[[Message], None]]:
    config = get_config()
    senders: dict[str, Callable[[Message], None]] = {}
    for address in config.notify:
        name = f"{address.partition(':')[0]} {hashlib.sha256(address.encode()).hexdigest()[:6]}"
        senders[name] = partial(channels.send_with_apprise, _expand_secrets(address))
    if config.webhook_url:
        senders["webhook"] = partial(channels.send_to_webhook, _expand_secrets(config.webhook_url))
    # The issue about a Linear outage cannot be mirrored, so it needs at least one channel.
    if config.notification_desktop or (event == NotificationEvent.LINEAR_DOWN and not senders):
        senders["desktop"] = channels.send_to_desktop
    if config.notification_bell and channels.has_terminal():
        senders["bell"] = channels.ring_bell
    return senders


def _expand_secrets(address: str) -> str:
    """Replace each `${NAME}` with its value from `.env`."""
    return re.sub(r"\$\{(\w+)\}", lambda name: get_secret(name[1]) or name[0], address)


def enqueue_notification(
    title: str,
    body: str,
    *,
    event: NotificationEvent,
    link: str | None = None,
    issue: Issue | None = None,
) -> None:
    is_selected = event not in EVENTS or event in get_config().notify_events
    has_channel = get_channels(event) or Pairing.list_paired()
    if is_selected and has_channel and not (issue and presence.is_being_viewed(issue)):
        title, body = (
            format_single_line(redact_secrets(title), 200),
            truncate_to_fit(redact_secrets(body), MAX_BODY_CHARACTERS),
        )
        Notification.create_in_state(
            NotificationState.PENDING,
            cause=title,
            event=event,
            title=title,
            body=body,
            link=link,
            issue=issue,
            is_urgent=bool(issue and issue.priority == 1 and event != NotificationEvent.NEW_ISSUES),
        )


def send_notification(
    title: str, body: str, *, event: NotificationEvent, link: str | None = None
) -> list[str]:
    """Send immediately and return the errors. The daemon retries the channels that failed."""
    enqueue_notification(title, body, event=event, link=link)
    return flush_notifications()


def flush_notifications() -> list[str]:
    with locks.acquire_lock("notify"):
        attention.release_notifications()
        is_due = _IS_RELEASED & (Notification.not_before <= clock.now())
        retries = Notification.filter(is_due, Notification.attempts > 0)
        rows = [
            *Notification.filter(is_due, attempts=0).order_by(Notification.id),
            *retries.order_by(Notification.not_before).limit(_RETRIES_PER_FLUSH),
        ]
        return [error for row in rows for error in _deliver_notification(row)]


def get_seconds_until_retry() -> float:
    """Those that the policy holds are looked at again with the loop's periodic step."""
    row = Notification.filter(_IS_RELEASED).order_by(Notification.not_before).first()
    return max((row.not_before - clock.now()).total_seconds(), 1) if row else 60


def _deliver_notification(row: Notification) -> list[str]:
    link, issue = row.link, row.issue
    if issue and not issue.is_open and row.attempts >= _REPORT_AFTER_ATTEMPTS:
        row.transition(NotificationState.FAILED, cause=f"the issue is {issue.status}")
        return []
    if issue:
        is_unlinked = get_config().linear_team and issue.key == issue.local_key
        if is_unlinked and clock.now() < issue.created_at + _LINK_TIMEOUT:
            return []
        link = get_issue_url(issue)
    title = f"{issue.key} {row.title}" if issue else row.title
    # The creation time keeps the id unique when a restored database reuses row ids.
    message_id = f"{row.id}-{row.since:%Y%m%dT%H%M%S%f}"
    errors = []
    for name, deliver in get_channels(row.event).items():
        if name in row.reached:
            continue
        job_name = f"{CHANNEL_JOB_KIND}:{name}"
        try:
            deliver(Message(row.event, title, row.body, link, message_id))
        except AutopilotError as error:
            errors.append(str(error))
            log.warning("notification: %s", error)
            if row.attempts >= _REPORT_AFTER_ATTEMPTS:
                health.record_failure(job_name, str(error))
        else:
            row.update_fields(reached=row.reached | {name: clock.format_timestamp(clock.now())})
            if Job.filter(name=job_name).exists():
                health.record_success(job_name)
    if not errors:
        names = [*row.reached, *(paired.channel for paired in Pairing.list_paired())]
        row.transition(NotificationState.SENT, cause=", ".join(names) or "no channel is set up")
    elif not _RETRY_POLICY.allows_retry(row.attempts + 1) or row.event == NotificationEvent.TEST:
        row.transition(NotificationState.FAILED, cause=errors[0])
    else:
        retry_at = clock.now() + _RETRY_POLICY.get_delay(row.attempts + 1)
        row.update_fields(attempts=row.attempts + 1, not_before=retry_at)
    return errors
