"""Pausing an issue whose briefings are answered faster than a person answers them.

A program that holds the owner's credentials looks like the owner, so only the rate identifies it.
An exchange is a briefing that follows an action of the owner's, such as a comment or a move.
"""

from datetime import datetime, timedelta

from autopilot.core.issues import conversation
from autopilot.core.issues.lifecycle import move_issue
from autopilot.core.notifications import sending
from autopilot.models import OWNER, History, Issue, db
from autopilot.models.comment import CommentKind
from autopilot.models.issue import IssueOutcome, IssueStatus
from autopilot.models.notification import NotificationEvent
from autopilot.utils import clock
from autopilot.utils.retry import RetryPolicy

# The longer windows catch a loop that a slow model keeps under the shorter ones.
EXCHANGE_LIMITS = (
    (12, timedelta(minutes=1), "a minute"),
    (40, timedelta(minutes=10), "ten minutes"),
    (100, timedelta(hours=1), "an hour"),
    (300, timedelta(days=1), "a day"),
)
_PAUSE_CAUSE = "its briefings were answered faster than a person can"
_RETRY_POLICY = RetryPolicy.from_doubling(timedelta(minutes=5), timedelta(hours=12))


def pause_if_exceeded(issue: Issue) -> bool:
    """Move the claimed `issue` to Review if it has reached a limit. Return whether it has."""
    now = clock.now()
    exchange_times, pause_count = _read_history(issue, now)
    for limit, window, window_name in EXCHANGE_LIMITS:
        if sum(at > now - window for at in exchange_times) >= limit:
            _pause_issue(issue, f"{limit} briefings in {window_name}", pause_count)
            return True
    return False


def _read_history(issue: Issue, now: datetime) -> tuple[list[datetime], int]:
    """The exchange times since the last pause, and the number of pauses, within the last day."""
    rows = History.select(History.at, History.actor, History.cause).where(
        (History.issue_id == issue.id)
        & (History.at > now - timedelta(days=1))
        & (History.at <= now)
        & ((History.actor == OWNER) | History.cause.in_((CommentKind.BRIEFING, _PAUSE_CAUSE)))
    )
    exchange_times: list[datetime] = []
    pause_count, owner_acted = 0, False
    for row in rows.order_by(History.id):
        if row.actor == OWNER:
            owner_acted = True
        elif row.cause == _PAUSE_CAUSE:
            exchange_times, pause_count = [], pause_count + 1
        elif owner_acted:
            exchange_times.append(row.at)
            owner_acted = False
    return exchange_times, pause_count


def _pause_issue(issue: Issue, rate: str, earlier_pause_count: int) -> None:
    text = (
        f"Paused after {rate}, each answered in your name. A program may be replying with your "
        "credentials. Comments are kept and start nothing. To continue, stop that program and "
        f"move the issue to Start, or run `autopilot start {issue.key}`."
    )
    not_before = None
    if earlier_pause_count:  # the program may be what moves the issue to Start
        not_before = clock.now() + _RETRY_POLICY.get_delay(earlier_pause_count)
        start_time = clock.format_local_time(not_before)
        text += f" It was paused before, so it starts no earlier than {start_time}."
    with db.atomic():
        if move_issue(
            issue,
            IssueStatus.REVIEW,
            cause=_PAUSE_CAUSE,
            outcome=IssueOutcome.PAUSED,
            not_before=not_before,
        ):
            conversation.post_note(issue, text)
            sending.enqueue_notification(
                f"Paused: {issue.title}", text, event=NotificationEvent.FAILURE, issue=issue
            )
