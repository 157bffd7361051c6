"""Refusing connector writes to the Linear team that mirrors Autopilot's issues.

A connector writes as the owner, so a session could otherwise approve its own requests there.
"""

import re
lazy from collections.abc import Mapping

from autopilot.policy import connectors

_TARGET_KEYS = ("id", "issue", "team", "parent", "comment", "duplicateof", "blocks", "identifier")
_UUID = r"[0-9a-f]{8}-?[0-9a-f]{4}-?[0-9a-f]{4}-?[0-9a-f]{4}-?[0-9a-f]{12}"


def get_team_write_refusal(
    team_names: list[str], tool: str, arguments: Mapping[str, object]
) -> str | None:
    """`team_names` identify the mirror team, in lower case. It is empty without a mirror."""
    if not team_names or "linear" not in tool.lower() or connectors.is_read_tool(tool):
        return None
    for key, text in connectors.iter_string_arguments(arguments):
        if key != "id" and key.replace("_", "").removesuffix("id") not in _TARGET_KEYS:
            continue
        value = text.strip().lower()
        if value in team_names or set(re.findall(r"([a-z0-9]+)-[0-9]+", value)) & set(team_names):
            return "A session cannot write to Autopilot's team. Your briefing is posted there."
        if re.fullmatch(_UUID, value):
            return "A UUID does not identify the team. Name the issue or team, as in ENG-12."
    return None
