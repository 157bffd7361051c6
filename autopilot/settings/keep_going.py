"""Keep-going's limits, from the settings or a project's `.autopilot/autopilot.yaml`."""

import os
from dataclasses import dataclass
from pathlib import Path

import msgspec

from autopilot.settings import fields, store
from autopilot.settings.config import (
    FILE,
    Config,
    TurnCap,
    UnchangedTurns,
    get_config,
    get_variable_name,
)
from autopilot.settings.fields import InvalidValueError
from autopilot.utils import paths
from autopilot.utils.errors import AutopilotError


class ProjectSettings(msgspec.Struct, frozen=True):
    max_turns: TurnCap | None = None
    """Keep-going's cap on turns in this project, at most 200."""
    max_unchanged_turns: UnchangedTurns | None = None
    """Keep-going stops after this many turns without progress, from 2 to 10."""


@dataclass(frozen=True)
class Limits:
    max_turns: int
    max_unchanged_turns: int
    keyword: bool
    warnings: list[str]


def load_limits(directory: Path) -> Limits:
    """Load the limits. An invalid file is skipped in favor of the defaults, with a warning."""
    warnings, project = [], ProjectSettings()
    try:
        settings = get_config()
    except AutopilotError as error:
        settings = Config()
        warnings.append(str(error))
    if file := _find_project_file(directory):
        try:
            project = fields.parse_struct(store.read_text(file), ProjectSettings)
        except InvalidValueError as error:
            warnings.append(store.format_problem(file, error))

    def get_limit(key: str) -> int:
        project_value = None if os.environ.get(get_variable_name(key)) else getattr(project, key)
        return int(project_value or getattr(settings, key))

    keyword = settings.keep_going_keyword
    return Limits(get_limit("max_turns"), get_limit("max_unchanged_turns"), keyword, warnings)


def _find_project_file(directory: Path) -> Path | None:
    homes = (paths.get_home(), Path.home() / ".autopilot")
    candidates = (parent / ".autopilot" for parent in (directory, *directory.parents))
    return next((p / FILE for p in candidates if p not in homes and (p / FILE).is_file()), None)
