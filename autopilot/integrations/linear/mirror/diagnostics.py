"""The mirror's pending writes and problems, for `status`, `doctor` and the board."""

from collections.abc import Iterator
from itertools import islice
from typing import TypedDict

from autopilot.integrations.linear.mirror import LOCK_NAME, outbox
from autopilot.models import Issue
from autopilot.models.issue import OPEN, IssueStatus
from autopilot.models.mirror import RESTORABLE, Mirror, Team
from autopilot.settings.config import get_config
from autopilot.utils import clock, locks
from autopilot.utils.errors import AutopilotError
lazy from autopilot.integrations.linear.client import get_client
lazy from autopilot.integrations.linear.mirror.catalogue import refresh_team


class OutboxEntry(TypedDict):
    """A pending write, as `status --json` prints it."""

    key: str  # of the issue
    what: str  # the write's kind
    at: str  # since when it is pending
    error: str


def describe_outbox(limit: int = 1000) -> list[OutboxEntry]:
    if not (name := get_config().linear_team):
        return []
    team = Team.find_by_name(name) or Team(uid="", history_id=0)
    dirty_mirrors = Mirror.select(Mirror.issue).where(Mirror.dirty == 1)
    issue_ids = outbox.list_changed_issue_ids(team) | {
        mirror.issue_id for mirror in (*dirty_mirrors, *outbox.list_rejected_mirrors())
    }
    entries = (entry for issue_id in sorted(issue_ids) for entry in _iter_entries(team, issue_id))
    return list(islice(entries, limit))


def _iter_entries(team: Team, issue_id: int) -> Iterator[OutboxEntry]:
    mirror = Mirror.get_or_none(issue=issue_id) or Mirror(issue=Issue.get_by_id(issue_id))
    for write in outbox.list_pending_writes(team, mirror):
        since = write.comment.at if isinstance(write, outbox.CreateComment) else mirror.issue.since
        yield OutboxEntry(
            key=mirror.issue.key,
            what=write.kind,
            at=clock.format_timestamp(since),
            error=mirror.refused.get(write.name, mirror.error),
        )


def get_exposure_warning(team: Team) -> str | None:
    if not team.shared or get_config().shared_team:
        return None
    return (
        f"other people can read the Linear team {team.key}, and issues quote your mail, so nothing "
        "is written to it; make it private to you, or set shared_team: true"
    )


def list_problems(team: Team) -> list[str]:
    """Return the stored reasons why the board and `team` differ. Sends no request."""
    problems = [warning] if (warning := get_exposure_warning(team)) else []
    if missing := [status.capitalize() for status in IssueStatus if status not in team.statuses]:
        problems.append(f"{team.key} has no status {', '.join(missing)}; run `autopilot init`")
    if outbox.is_issue_quota_reached(team):
        problems.append(
            "Linear's plan allows no more issues, so new ones stay on the local board; "
            "archive closed issues or change the plan"
        )
    for mirror in outbox.list_rejected_mirrors():
        for write_name, reason in mirror.refused.items():
            kind = write_name.partition(":")[0]
            problems.append(f"{mirror.issue.key}: Linear refused its {kind}: {reason}")
    problems += [f"{mirror.issue.key}: {mirror.error}" for mirror in outbox.list_failing_mirrors()]
    return problems


def list_unmirrored_keys(team: Team) -> list[str]:
    """Return the keys of open issues that were deleted in Linear or are in another team."""
    is_unreachable = (Mirror.team != team.uid) | Mirror.gone.not_in(RESTORABLE)
    query = Issue.select(Issue.key).join(Mirror).where(Issue.status.in_(OPEN) & is_unreachable)
    return [issue.key for issue in query.order_by(Issue.id)]


def check_connection() -> list[str]:
    """Refresh the team, which also tests the API key, and return its problems."""
    if not (name := get_config().linear_team):
        return []
    try:
        with locks.acquire_lock(LOCK_NAME):
            return list_problems(refresh_team(get_client(), Team.find_by_name(name)))
    except AutopilotError as error:
        return [str(error)]
