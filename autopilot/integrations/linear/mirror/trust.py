"""Decide whether a change in Linear was made by the owner or one of `trusted_users`."""

from collections.abc import Iterable
from datetime import datetime

from autopilot.integrations.linear import documents as api
from autopilot.models.mirror import Team
from autopilot.settings.config import get_config

# As an issue's `signal` it marks outside text. No file has this name, so it grants no tools.
OUTSIDER = "someone else in Linear"


def is_owner(team: Team, user: api.User | None, bot: api.Bot | None = None) -> bool:
    """An integration is never trusted: it can act under a user's name and relay others' text."""
    if bot or not user:
        return False
    if user.id == team.owner:
        return True
    trusted_users = {name.casefold() for name in get_config().trusted_users}
    return bool(trusted_users & {user.id, user.email.casefold()})


def is_typed_by_owner(team: Team, comment: api.Comment) -> bool:
    is_relayed = comment.external_user or comment.synced_with
    return not is_relayed and is_owner(team, comment.user, comment.bot_actor)


def is_moved_by_owner(team: Team, issue: api.Issue, since: datetime) -> bool:
    """Return whether the owner set the issue's state. True unless the history contradicts it."""
    move = _find_last_move(issue, since)
    return not move or is_owner(team, move.actor, move.bot_actor)


def is_started_by_owner(team: Team, issue: api.Issue, since: datetime) -> bool:
    """Like `is_moved_by_owner`, but in a shared team an unlogged move is the creator's."""
    has_initial_state = len(issue.state_history.nodes) <= 1
    if not _find_last_move(issue, since) and (team.shared or has_initial_state):
        return is_owner(team, issue.creator, issue.bot_actor)
    return is_moved_by_owner(team, issue, since)


def is_rerouted_by_owner(team: Team, issue: api.Issue, since: datetime) -> bool:
    """Return whether the owner set the issue's project. True unless the history contradicts it."""
    change = _find_last_entry(
        (entry for entry in issue.history.nodes if entry.to_project_id or entry.from_project_id),
        since,
    )
    return not change or is_owner(team, change.actor, change.bot_actor)


def _find_last_move(issue: api.Issue, since: datetime) -> api.HistoryEntry | None:
    move = _find_last_entry((change for change in issue.history.nodes if change.to_state_id), since)
    return move if move and move.to_state_id == issue.state.id else None


def _find_last_entry(
    changes: Iterable[api.HistoryEntry], since: datetime
) -> api.HistoryEntry | None:
    recent_changes = (change for change in changes if change.updated_at > since)
    return max(recent_changes, key=lambda change: change.updated_at, default=None)


def is_written_by_owner(
    team: Team, details: api.IssueDetails | None, since: datetime | None = None
) -> bool:
    """Return whether the owner made every edit of the text. `since` implies an edit after it.

    The history has gaps, so in a shared team an edit without an entry is attributed to others.
    """
    if not details:
        return False
    history = details.history
    edits = [entry for entry in history.nodes if entry.to_title or entry.updated_description]
    edits = [edit for edit in edits if not since or edit.updated_at > since]
    is_complete = not history.page_info.has_next_page or (
        since and any(change.updated_at <= since for change in history.nodes)
    )
    if team.shared and (not is_complete or (since and not edits)):
        return False
    return all(
        is_owner(team, user, edit.bot_actor)
        for edit in edits
        for user in (edit.actor, *(edit.description_updated_by or ()))
    )
