"""Keep-going in the owner's own pi sessions, with the settings files of `@pify/autopilot`."""

import json
import os
from pathlib import Path
from typing import Any

from autopilot.hooks import keep_going, owner_extension
from autopilot.policy.continuation import MAX_TURNS

_VARIABLE = "PIFY_AUTOPILOT_MAX_TURNS"
_MAX_FILE_BYTES = 2**16
# For each key: Autopilot's name for it, and the minimum and maximum.
_SETTINGS = {
    "maxTurns": ("max_turns", 1, MAX_TURNS),
    "maxUnchangedTurns": ("max_unchanged_turns", 2, 10),
}


def handle_owner_event(payload: dict[str, Any]) -> dict[str, Any]:
    return owner_extension.handle_event(
        payload, lambda directory: override_limits(keep_going.load_limits(directory), directory)
    )


def override_limits(limits: dict[str, Any], directory: str) -> dict[str, Any]:
    """Apply the global file, the project's file and the variable. Invalid values only warn."""
    agent_directory = Path(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent").expanduser()
    for path in (agent_directory / "autopilot.json", Path(directory, ".pi", "autopilot.json")):
        if not path.is_file():
            continue
        try:
            with path.open("rb") as file:
                values = json.loads(file.read(_MAX_FILE_BYTES)).items()
        except OSError, ValueError, AttributeError, RecursionError:
            limits["warnings"].append(f"{path} is not a JSON object under {_MAX_FILE_BYTES} bytes")
            continue
        for key, value in values:
            if key in _SETTINGS:
                _set_limit(limits, key, value, f"{key} in {path}")
    if text := os.environ.get(_VARIABLE, "").strip():
        is_integer = text.isdecimal() and len(text) < 10
        _set_limit(limits, "maxTurns", int(text) if is_integer else text, _VARIABLE)
    return limits


def _set_limit(limits: dict[str, Any], key: str, value: object, source: str) -> None:
    name, minimum, maximum = _SETTINGS[key]
    if type(value) is int and minimum <= value <= maximum:
        limits[name] = value
    else:
        limits["warnings"].append(f"{source} must be an integer from {minimum} to {maximum}")
