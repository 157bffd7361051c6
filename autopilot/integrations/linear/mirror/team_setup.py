"""`autopilot init`: create the team's missing statuses, projects and labels. Idempotent."""

from collections.abc import Iterator

from autopilot.integrations.linear import client as linear_client
from autopilot.integrations.linear import documents as api
from autopilot.integrations.linear.mirror import LOCK_NAME, catalogue, diagnostics, exchange, outbox
from autopilot.models.database import generate_uid
from autopilot.models.issue import IssueStatus
from autopilot.models.mirror import Team
from autopilot.settings.config import get_config
from autopilot.settings.signals import signals
from autopilot.settings.workstreams import workstreams
from autopilot.utils import locks
from autopilot.utils.errors import AutopilotError

_COLOURS = {
    IssueStatus.START: "#5e6ad2",
    IssueStatus.WORKING: "#f2c94c",
    IssueStatus.REVIEW: "#4cb782",
    IssueStatus.WAITING: "#f2994a",
}


def initialise_team() -> list[str]:
    """Return a description of each entity that was created."""
    if not get_config().linear_team:
        raise AutopilotError("no team is set; run `autopilot config set linear_team KEY`")
    client = linear_client.get_client()
    with locks.acquire_lock(LOCK_NAME):
        team = catalogue.refresh_team(client, Team.find_by_name(get_config().linear_team))
        if problem := diagnostics.get_exposure_warning(team):
            raise AutopilotError(problem)
        try:
            created = [
                *_create_statuses(client, team),
                *_create_projects(client, team),
                *_create_labels(client, team),
            ]
        except linear_client.RejectedError as error:
            raise AutopilotError(
                f"Linear refused to set up {team.key}: {error}; fix that in the team's settings"
            ) from None
        catalogue.refresh_team(client, team)
        outbox.retry_rejected_writes(team)
    exchange.pull_changes()
    return created


def _create_statuses(client: linear_client.LinearClient, team: Team) -> Iterator[str]:
    if not catalogue.fetch_team(client, team)[1].triage_enabled:
        api.run_mutation(client, api.UPDATE_TEAM, id=team.uid, input={"triageEnabled": True})
        yield "status Triage"
    for position, (status, state_type) in enumerate(catalogue.STATE_TYPES.items()):
        if status != IssueStatus.TRIAGE and status not in team.statuses:
            state = {
                "id": generate_uid(),
                "teamId": team.uid,
                "name": status.capitalize(),
                "type": state_type,
            }
            appearance = {"color": _COLOURS.get(status, "#95a2b3"), "position": position}
            api.run_mutation(client, api.CREATE_STATE, input=state | appearance)
            yield f"status {status.capitalize()}"


def _create_projects(client: linear_client.LinearClient, team: Team) -> Iterator[str]:
    for name in workstreams.load_all():
        if name not in team.projects:
            catalogue.ensure_project_id(client, team, name)
            yield f"project {name}"


def _create_labels(client: linear_client.LinearClient, team: Team) -> Iterator[str]:
    for name in (catalogue.LABEL, *signals.load_all()):
        if name not in team.labels:
            catalogue.ensure_label_id(client, team, name)
            yield f"label {name}"
