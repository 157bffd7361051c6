"""Apply a poll's result, in one transaction per issue. Every step is idempotent.

Each version of a comment is applied once. Its key is the comment's id and the time of its edit.
"""

import logging
from collections import defaultdict
from datetime import datetime, timedelta
from typing import Any

import peewee as pw

from autopilot.core.approvals import display
from autopilot.core.issues import conversation, lifecycle
from autopilot.integrations.linear import documents as api
from autopilot.integrations.linear.mirror import adoption, fields, formatting, issue_updates, trust
from autopilot.integrations.linear.mirror.outbox import REMOTE_COMMENT_PREFIX
from autopilot.integrations.linear.mirror.polling import PollResult, find_mirror
from autopilot.models import ENGINE, OWNER, Comment, Issue, db
from autopilot.models.comment import CommentKind, MessageState
from autopilot.models.issue import IssueStatus
from autopilot.models.mirror import Mirror, RemovalReason, Team
from autopilot.models.mirror_values import SendingValues
from autopilot.utils import clock
from autopilot.utils.quoting import format_single_line

log = logging.getLogger(__name__)
_EDITED_PREFIX = "I have edited an earlier comment. It now reads:\n\n"


def apply_poll_result(team: Team, poll: PollResult) -> dict[str, str]:
    """Return an error message by issue id for each failure. Any failure holds the cursor back."""
    new_comments = defaultdict(list)
    for comment in sorted(poll.comments, key=_get_written_time):
        if _is_new_comment(comment):
            new_comments[comment.issue_id].append(comment)
    for uid in poll.deleted_comment_ids:
        _withdraw_comment(uid, "it was deleted in Linear")
    errors = {}
    for uid in dict.fromkeys([*reversed(poll.issues), *new_comments, *poll.watched_ids]):
        try:
            if new_comments[uid] or _has_changed(uid, poll):
                with db.atomic():
                    _apply_issue(team, uid, poll, new_comments[uid])
        except pw.OperationalError:
            raise
        except Exception as error:
            log.exception("cannot import the Linear issue %s", uid)
            errors[uid] = f"cannot import the Linear issue {uid}: {error}"
    if poll.watched_ids:
        watched_issues = Issue.select(Issue.id).where(Issue.uid.in_(poll.watched_ids))
        Mirror.update(checked_at=clock.now()).where(Mirror.issue.in_(watched_issues)).execute()
    if poll.until and not errors:
        team.update_fields(read_until=poll.until, connected_at=team.connected_at or clock.now())
    return errors


def _has_changed(uid: str, poll: PollResult) -> bool:
    """Called outside a transaction, because a commit wakes the daemon's loops."""
    mirror, node = find_mirror(uid), poll.issues.get(uid)
    if not (mirror and node):
        return True
    return bool(
        mirror.sending
        or mirror.seen.updated_at != node.updated_at
        or mirror.gone != issue_updates.get_removal_reason(node)
        or node.team.id != mirror.team
        or fields.list_unsent_fields(mirror.issue, mirror.seen)
        or issue_updates.list_remote_blockers(node).keys()
        != issue_updates.list_local_blockers(mirror.issue).keys()
    )


def _apply_issue(team: Team, uid: str, poll: PollResult, comments: list[api.Comment]) -> None:
    """Apply `comments` and the status change in chronological order, so that the last one wins."""
    mirror, node, details = find_mirror(uid), poll.issues.get(uid), poll.details.get(uid)
    is_new = not (mirror and mirror.seen)
    if node and node.team.id == team.uid and is_new:
        mirror = adoption.adopt_issue(team, node, details)
    if not mirror:
        return
    earlier_comments = [
        comment for comment in comments if node and _get_written_time(comment) < node.moved_at
    ]
    for comment in earlier_comments:
        _apply_comment(team, mirror.issue, comment, poll.skew)
    mirror.issue = mirror.issue.reload_row()
    status = mirror.seen.status
    if is_new and earlier_comments and status and status != IssueStatus.START:
        # A comment may have started the issue, but the status change came after it.
        lifecycle.move_issue(mirror.issue, status, actor=OWNER, cause=issue_updates.CAUSE)
        mirror.issue = mirror.issue.reload_row()
    if node:
        issue_updates.apply_remote_issue(team, mirror, node, details)
    elif uid in poll.watched_ids and mirror.team == team.uid:
        issue_updates.mark_issue_gone(mirror, RemovalReason.DELETED)
    elif uid in poll.watched_ids:  # the request to create it was not executed
        mirror.update_fields(sending=SendingValues())
    for comment in comments[len(earlier_comments) :]:
        _apply_comment(team, mirror.issue, comment, poll.skew)


def _is_new_comment(comment: api.Comment) -> bool:
    """Return False for a blank comment, one that Autopilot sent, or an applied version."""
    same_issue = Comment.issue.in_(Issue.select(Issue.id).where(Issue.uid == comment.issue_id))
    same_version = same_issue & (Comment.once == _format_version_key(comment))
    stored = Comment.select().where((Comment.uid == comment.id) | same_version)
    return bool(comment.body.strip()) and not stored.exists()


def _apply_comment(team: Team, issue: Issue, comment: api.Comment, skew: timedelta) -> None:
    """`skew` converts the comment's time to the local clock, since an approval dates from it."""
    values: dict[str, Any] = {
        "once": _format_version_key(comment),
        "at": min(_get_written_time(comment) - skew, clock.now()),
    }
    if not trust.is_typed_by_owner(team, comment):
        author = _format_author(comment)
        conversation.post_comment(issue, CommentKind.REMARK, comment.body, author=author, **values)
        return
    signed = formatting.parse_signed_comment(comment.body)
    if signed or not team.connected_at:  # it predates this database: display it, never deliver it
        kind, body = signed or (CommentKind.INSTRUCTION, comment.body)
        author = OWNER if kind == CommentKind.INSTRUCTION else ENGINE
        values |= {"issue": issue, "kind": kind, "author": author, "body": body}
        Comment.create_in_state(MessageState.POSTED, cause=adoption.CAUSE, **values)
        return
    _withdraw_comment(comment.id, "it was edited in Linear")
    earlier_versions = Comment.select().where(
        _match_versions(comment.id), Comment.issue == issue, Comment.state != MessageState.DROPPED
    )
    prefix = _EDITED_PREFIX if earlier_versions.exists() else ""
    body = formatting.truncate_utf16(prefix + comment.body, conversation.MAX_COMMENT)
    if mirror := Mirror.get_or_none(issue=issue):
        values["displayed"] = display.list_posted_numbers(issue, mirror.comment_id)
    conversation.add_instruction(issue, body, cause="a comment in Linear", **values)


def _withdraw_comment(uid: str, cause: str) -> None:
    """Drop the versions of comment `uid` that have not been sent to the session."""
    for message in list(Comment.filter(_match_versions(uid), state=MessageState.WAITING)):
        message.transition(MessageState.DROPPED, actor=OWNER, cause=cause)


def _get_written_time(comment: api.Comment) -> datetime:
    return comment.edited_at or comment.created_at


def _format_version_key(comment: api.Comment) -> str:
    written_at = clock.format_timestamp(_get_written_time(comment))
    return f"{REMOTE_COMMENT_PREFIX}{comment.id}:{written_at}"


def _match_versions(uid: str) -> pw.Expression:
    return Comment.once.startswith(f"{REMOTE_COMMENT_PREFIX}{uid}:")


def _format_author(comment: api.Comment) -> str:
    """The suffix distinguishes a user named `owner` from the owner in the history."""
    user = comment.external_user or comment.user
    name = user.name if user else comment.bot_actor.type if comment.bot_actor else "someone"
    return f"{format_single_line(name, 100)} (Linear)"
