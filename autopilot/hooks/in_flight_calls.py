"""Connector calls that started and have not succeeded. Repeating one needs approval despite a rule.

A failed call stays in flight: hooks see only the error text, and a gateway error may follow a
success. Each call is an empty file, so the guard stays fast and needs no daemon. A checksum
collision costs one unnecessary approval request.
"""

import json
import os
import zlib

from autopilot.utils import string_paths


def _get_marker_path(issue_id: int, tool: str, arguments: object) -> str:
    checksum = zlib.crc32(json.dumps([tool, arguments], sort_keys=True).encode())
    return string_paths.get_state_path("unsure", f"{issue_id}-{checksum:08x}")


def mark_in_flight(issue_id: int, tool: str, arguments: object) -> bool:
    """Return False if the same call is already in flight."""
    os.makedirs(string_paths.get_state_path("unsure"), exist_ok=True)
    try:
        open(_get_marker_path(issue_id, tool, arguments), "xb").close()
    except FileExistsError:
        return False
    return True


def clear_in_flight(issue_id: int, tool: str, arguments: object) -> None:
    if os.path.exists(path := _get_marker_path(issue_id, tool, arguments)):
        os.unlink(path)
