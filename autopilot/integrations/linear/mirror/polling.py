"""Poll Linear: one request, and further requests only if its reply is incomplete.

A query by `updatedAt` misses issues that were deleted, transferred or newly blocked, so the request
also lists the ids of issues that are due for a direct check. Pages are sorted newest first, so all
are fetched before any is applied.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from autopilot.integrations.linear import documents as api
from autopilot.integrations.linear.client import LinearClient
from autopilot.integrations.linear.mirror import catalogue, fields
from autopilot.integrations.linear.mirror.outbox import REMOTE_COMMENT_PREFIX
from autopilot.models import Comment, Issue
from autopilot.models.comment import MessageState
from autopilot.models.issue import CLOSED, OPEN, IssueStatus
from autopilot.models.mirror import Mirror, Team
from autopilot.utils import clock
from autopilot.utils.errors import AutopilotError

_OVERLAP = timedelta(seconds=15)  # a change can become visible later than its timestamp
_SWEEP_INTERVAL = timedelta(minutes=5)
_SWEEP_OVERLAP = timedelta(minutes=15)  # for a comment that became visible later than `_OVERLAP`
_DIRECT_CHECK_INTERVALS = (
    ((IssueStatus.START, IssueStatus.WORKING), timedelta(minutes=1)),
    (OPEN, timedelta(hours=1)),
)


@dataclass
class PollResult:
    issues: dict[str, api.Issue]
    comments: list[api.Comment]
    details: dict[str, api.IssueDetails]  # of the issues that are new or have edited text
    watched_ids: list[str]  # of the issues that were requested directly
    deleted_comment_ids: list[str]
    until: datetime | None  # the new cursor; None if nothing changed, which saves a write
    skew: timedelta  # Linear's clock minus the local clock


def poll_linear(client: LinearClient, team: Team, required_issues: list[Issue]) -> PollResult:
    """`required_issues` are requested directly even if they are not due."""
    team_filter: api.Filter = {"team": {"id": {"eq": team.uid}}}
    issue_filter = dict(team_filter)
    comment_filter: api.Filter = {"issue": team_filter}
    if team.read_until:
        overlap = _get_comment_overlap(team.read_until, clock.now() + client.skew)
        issue_filter["updatedAt"] = {"gte": clock.format_timestamp(team.read_until - _OVERLAP)}
        comment_filter["updatedAt"] = {"gte": clock.format_timestamp(team.read_until - overlap)}
    watched_ids = _list_due_issue_ids(team, required_issues)
    waiting_ids = _list_waiting_comment_ids()
    started_at = clock.now()
    reply = client.run_query(
        api.POLL,
        api.Poll,
        team=team.uid,
        issues=issue_filter,
        comments=comment_filter,
        watched=watched_ids,
        nWatched=len(watched_ids) or 1,
        waiting=waiting_ids,
        nWaiting=len(waiting_ids) or 1,
    )
    remote_started_at = started_at + client.skew
    _update_team_access(team, reply)

    changed_issues, comments = list(reply.issues.nodes), list(reply.comments.nodes)
    if (page := reply.issues.page_info).has_next_page:
        changed_issues += client.iter_nodes(
            api.ISSUES, api.Issue, page.end_cursor, filter=issue_filter
        )
    if (page := reply.comments.page_info).has_next_page:
        comments += client.iter_nodes(
            api.COMMENTS, api.Comment, page.end_cursor, filter=comment_filter
        )
    issues = _complete_issues(client, team, [*changed_issues, *reply.watched.nodes], comments)
    edited_ids = [
        node.id for node in issues.values() if node.team.id == team.uid and _has_unknown_text(node)
    ]
    return PollResult(
        issues=issues,
        comments=comments,
        details={node.id: node for node in api.fetch_issue_details(client, edited_ids)},
        watched_ids=watched_ids,
        deleted_comment_ids=sorted(set(waiting_ids) - {node.id for node in reply.waiting.nodes}),
        until=remote_started_at if changed_issues or comments or not team.read_until else None,
        skew=client.skew,
    )


def _get_comment_overlap(read_until: datetime, now: datetime) -> timedelta:
    """Return `_SWEEP_OVERLAP` when `now` is in a later `_SWEEP_INTERVAL` than `read_until`.

    A poll that finds anything advances `read_until`, so each interval has at most one such sweep.
    """
    seconds = _SWEEP_INTERVAL.total_seconds()
    is_sweep = now.timestamp() // seconds > read_until.timestamp() // seconds
    return _SWEEP_OVERLAP if is_sweep else _OVERLAP


def _complete_issues(
    client: LinearClient, team: Team, nodes: list[api.Issue], comments: list[api.Comment]
) -> dict[str, api.Issue]:
    """Index `nodes` by id, adding issues that only `comments` name, and truncated relations."""
    issues = {node.id: node for node in nodes}
    commented_ids = {comment.issue_id for comment in comments} - issues.keys()
    if missing_ids := list(filter(_is_unknown_or_gone, commented_ids)):
        missing_nodes = client.iter_nodes(api.ISSUES, api.Issue, filter={"id": {"in": missing_ids}})
        issues |= {node.id: node for node in missing_nodes}
    truncated_ids = [node.id for node in issues.values() if _needs_all_relations(team, node)]
    for node in api.fetch_relations(client, truncated_ids):
        issues[node.id] = replace(issues[node.id], inverse_relations=node.inverse_relations)
    return issues


def find_mirror(uid: str) -> Mirror | None:
    mirror: Mirror | None = Mirror.select(Mirror, Issue).join(Issue).where(Issue.uid == uid).first()
    return mirror


def _is_unknown_or_gone(uid: str) -> bool:
    """An issue can return from the trash or another team without a change to `updatedAt`."""
    return not (mirror := find_mirror(uid)) or bool(mirror.gone)


def _needs_all_relations(team: Team, node: api.Issue) -> bool:
    can_start = catalogue.map_status(team, node.state) not in (IssueStatus.WORKING, *CLOSED)
    return node.team.id == team.uid and can_start and node.inverse_relations.page_info.has_next_page


def _has_unknown_text(node: api.Issue) -> bool:
    if not (mirror := find_mirror(node.id)):
        return True
    return not fields.match_remote_text(
        node.title, node.description or "", mirror.seen, mirror.sending
    )


def _list_due_issue_ids(team: Team, required_issues: list[Issue]) -> list[str]:
    uids, now = [issue.uid for issue in required_issues], clock.now()
    mirrored = (
        Issue.select(Issue.uid).join(Mirror).where(Mirror.team == team.uid, Mirror.gone.is_null())
    )
    for statuses, interval in _DIRECT_CHECK_INTERVALS:
        is_due = ~Mirror.checked_at.between(now - interval, now)
        due = mirrored.where(Issue.status.in_(statuses), is_due).order_by(Mirror.checked_at)
        uids += [issue.uid for issue in due.limit(api.MAX_WATCHED_ISSUES)]
    return list(dict.fromkeys(uids))[: api.MAX_WATCHED_ISSUES]


def _list_waiting_comment_ids() -> list[str]:
    """Linear does not report deletions, so the poll requests undelivered comments by id."""
    comments = Comment.select(Comment.once).where(
        Comment.state == MessageState.WAITING, Comment.once.startswith(REMOTE_COMMENT_PREFIX)
    )
    return [str(comment.once).split(":")[1] for comment in comments.limit(api.MAX_WAITING_COMMENTS)]


def _update_team_access(team: Team, reply: api.Poll) -> None:
    if not reply.teams.nodes:  # its issues are hidden too, and must not be treated as deleted
        team.update_fields(refreshed_at=None)
        raise AutopilotError(
            f"the API key can no longer access the Linear team {team.key}; check its permissions"
        )
    is_shared = catalogue.is_shared(reply, reply.teams.nodes[0])
    if (reply.viewer.id, is_shared) != (team.owner, team.shared):
        team.update_fields(owner=reply.viewer.id, shared=is_shared)
