"""What `autopilot status` reports: the engine, the Linear mirror and the queue runner."""

from contextlib import suppress
from typing import NamedTuple

from autopilot.core.queries.status import EngineStatus, get_engine_status
from autopilot.sessions.tasks import runner_lock
from autopilot.settings.summary import load_home_summary
from autopilot.utils.errors import AutopilotError
from autopilot.utils.text import format_keys
lazy from autopilot.integrations.linear.mirror import diagnostics
lazy from autopilot.models.mirror import Team

type _Outbox = list[diagnostics.OutboxEntry]  # an alias defers the lazy import


class MirrorStatus(NamedTuple):
    team: str
    waiting: _Outbox
    problems: list[str]


class StatusReport(NamedTuple):
    engine: EngineStatus
    linear: MirrorStatus | None
    is_runner_active: bool


def build_status_report() -> StatusReport:
    return StatusReport(get_engine_status(), _get_mirror_status(), runner_lock.is_runner_active())


def _get_mirror_status() -> MirrorStatus | None:
    with suppress(AutopilotError):  # `EngineStatus.problems` lists invalid settings
        if name := load_home_summary().linear_team:
            return MirrorStatus(name, diagnostics.describe_outbox(), _list_mirror_problems(name))
    return None


def _list_mirror_problems(team_name: str) -> list[str]:
    if not (team := Team.find_by_name(team_name)):
        return ["not connected; run `autopilot init`"]
    problems = diagnostics.list_problems(team)
    if keys := diagnostics.list_unmirrored_keys(team):
        problems.append(f"not in {team.key}, and so on the local board only: {format_keys(keys)}")
    return problems
