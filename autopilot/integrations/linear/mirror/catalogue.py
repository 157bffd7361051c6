"""Map local statuses, workstreams and labels to the team's states, projects and labels."""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from autopilot.integrations.linear import documents as api
from autopilot.integrations.linear.client import LinearClient, RejectedError
from autopilot.models.database import generate_uid
from autopilot.models.issue import OPEN, IssueStatus
from autopilot.models.mirror import Team
from autopilot.settings.config import get_config
from autopilot.utils import clock
from autopilot.utils.errors import AutopilotError
from autopilot.utils.quoting import make_slug

LABEL = "autopilot"
STATE_TYPES = frozendict(
    {
        IssueStatus.TRIAGE: "triage",
        IssueStatus.BACKLOG: "backlog",
        IssueStatus.START: "unstarted",
        IssueStatus.WORKING: "started",
        IssueStatus.REVIEW: "started",
        IssueStatus.WAITING: "started",
        IssueStatus.DONE: "completed",
        IssueStatus.CANCELED: "canceled",
    }
)
# A state of one of these types can represent the status whatever its name is.
_STATUS_BY_STATE_TYPE = frozendict(
    triage=IssueStatus.TRIAGE,
    backlog=IssueStatus.BACKLOG,
    completed=IssueStatus.DONE,
    canceled=IssueStatus.CANCELED,
)
_REFRESH_INTERVAL = timedelta(hours=1)


def is_stale(team: Team) -> bool:
    return not team.refreshed_at or abs(clock.now() - team.refreshed_at) > _REFRESH_INTERVAL


def refresh_team(client: LinearClient, team: Team | None) -> Team:
    """Fetch and store `team`, or the team that `linear_team` names if `team` is None."""
    reply, remote_team = fetch_team(client, team)
    stored_team: Team | None = team or Team.get_or_none()
    previous = stored_team if stored_team and stored_team.uid == remote_team.id else None
    team_filter = {"id": {"eq": remote_team.id}}
    project_filter = {"accessibleTeams": {"some": team_filter}}
    label_filter = {"or": [{"team": team_filter}, {"team": {"null": True}}]}
    projects = list(client.iter_nodes(api.PROJECTS, api.Named, filter=project_filter))
    labels = list(client.iter_nodes(api.LABELS, api.Named, filter=label_filter))
    values = {
        "name": get_config().linear_team,
        "key": remote_team.key,
        "title": remote_team.name,
        "owner": reply.viewer.id,
        "shared": is_shared(reply, remote_team),
        "statuses": _merge_state_ids(
            previous.statuses if previous else {}, remote_team.states.nodes
        ),
        "projects": _merge_named_ids(previous.projects if previous else {}, projects),
        "labels": _merge_named_ids(previous.labels if previous else {}, labels),
        "refreshed_at": clock.now(),
    }
    if previous:
        previous.update_fields(**values)
        return previous
    Team.replace(id=1, uid=remote_team.id, **values).execute()
    new_team: Team = Team.get()
    return new_team


def fetch_team(client: LinearClient, team: Team | None = None) -> tuple[api.Teams, api.Team]:
    """Return the reply and its best match: by `team.uid`, then by key, then by name."""
    name = get_config().linear_team
    filters: list[api.Filter] = [{field: {"eqIgnoreCase": name}} for field in ("key", "name")]
    filters += [{"id": {"eq": team.uid}}] if team else []
    reply = client.run_query(api.TEAMS, api.Teams, filter={"or": filters})
    if not reply.teams.nodes:
        visible_teams = client.run_query(api.TEAMS, api.Teams, filter={}).teams.nodes
        raise AutopilotError(
            f"the API key cannot access a Linear team {name}; create it, or set linear_team to "
            f"one of: {', '.join(sorted(node.key for node in visible_teams))}"
        )
    uid = team.uid if team else None
    return reply, min(
        reply.teams.nodes, key=lambda node: (node.id != uid, node.key != name.upper())
    )


def is_shared(reply: api.Teams, team: api.Team) -> bool:
    return bool(team.members.nodes if team.visibility == "private" else reply.users.nodes)


def _merge_named_ids(stored: Mapping[str, str], nodes: Sequence[api.Named]) -> dict[str, str]:
    """`nodes` are sorted newest first, so the oldest of several with one name is chosen."""
    fetched = {make_slug(node.name): node.id for node in nodes}
    return _merge_ids(stored, fetched, {node.id for node in nodes})


def _merge_state_ids(
    stored: Mapping[IssueStatus, str], states: Sequence[api.State]
) -> dict[IssueStatus, str]:
    by_type = {
        status: state.id for state in states if (status := _STATUS_BY_STATE_TYPE.get(state.type))
    }
    by_name = {
        status: state.id
        for state in states
        if (status := _infer_status(state)) == make_slug(state.name)
    }
    return _merge_ids(stored, by_type | by_name, {state.id for state in states})


def _merge_ids[K](
    stored: Mapping[K, str], fetched: Mapping[K, str], existing_ids: set[str]
) -> dict[K, str]:
    """Keep each `stored` entry whose id still exists, even if it was renamed in Linear."""
    retained = {name: uid for name, uid in stored.items() if uid in existing_ids}
    return {name: uid for name, uid in fetched.items() if uid not in retained.values()} | retained


def _infer_status(state: api.State) -> IssueStatus:
    if state.is_closed or state.type == "triage":
        return _STATUS_BY_STATE_TYPE.get(state.type, IssueStatus.CANCELED)
    name = make_slug(state.name)
    return IssueStatus(name) if name in OPEN else IssueStatus.BACKLOG


def map_status(team: Team, state: api.State) -> IssueStatus:
    matches = (status for status, uid in team.statuses.items() if uid == state.id)
    return next(matches, _infer_status(state))


def map_workstream(team: Team, project: api.Named | None) -> str | None:
    if not project:
        return None
    matches = (name for name, uid in team.projects.items() if uid == project.id)
    return next(matches, make_slug(project.name) or None)


def get_state_id(team: Team, status: IssueStatus) -> str:
    if status not in team.statuses:
        raise RejectedError(f"{team.key} has no status {status.capitalize()}; run `autopilot init`")
    return team.statuses[status]


def ensure_project_id(client: LinearClient, team: Team, name: str) -> str:
    """Create the project if it is missing. Refresh first, as a lost request may have created it."""
    if name not in team.projects and name not in refresh_team(client, team).projects:
        uid = generate_uid()
        api.run_mutation(
            client, api.CREATE_PROJECT, input={"id": uid, "name": name, "teamIds": [team.uid]}
        )
        team.update_fields(projects=team.projects | {name: uid})
    return team.projects[name]


def ensure_label_id(client: LinearClient, team: Team, name: str) -> str:
    if name not in team.labels and name not in refresh_team(client, team).labels:
        uid = generate_uid()
        api.run_mutation(
            client, api.CREATE_LABEL, input={"id": uid, "name": name, "teamId": team.uid}
        )
        team.update_fields(labels=team.labels | {name: uid})
    return team.labels[name]
