"""Idempotent posts. GitHub has no idempotency keys, so each post ends in a marker for retries."""

import re
from typing import Any

from autopilot.integrations.github import api
from autopilot.integrations.github.errors import RequestRejectedError
from autopilot.utils.text import truncate_to_fit

MAX_BODY_LENGTH = 65_536
_MARKER = re.compile(r"<!-- autopilot \S+ -->")
_TRUNCATION_NOTICE = "\n\n[cut: over GitHub's limit]"


def format_marker(key: str) -> str:
    return f"<!-- autopilot {re.sub(r'[^A-Za-z0-9:/#.=_-]', '_', key)} -->"


def append_marker(body: str, key: str) -> str:
    suffix = f"\n\n{format_marker(key)}"
    return truncate_to_fit(body, MAX_BODY_LENGTH - len(suffix), _TRUNCATION_NOTICE) + suffix


def find_post(list_path: str, key: str, /, **params: Any) -> Any:
    """Return the viewer's post with marker `key` in the list at `list_path`, or None.

    Only the last marker in a body counts, because earlier ones are quotations.
    """
    expected = [format_marker(key)]
    for item in api.iter_items(list_path, **params):
        has_marker = _MARKER.findall(item.get("body") or "")[-1:] == expected
        if has_marker and (item.get("user") or {}).get("id") == api.get_viewer()["id"]:
            return item
    return None


def post_once(path: str, key: str, /, *, body: str, list_path: str = "", **fields: Any) -> Any:
    """Post `body` unless `key` was posted. Pass `list_path` if `path` does not list the posts."""
    return find_post(list_path or path, key) or api.post_json(
        path, body=append_marker(body, key), **fields
    )


def ensure_label(repo: str, name: str, color: str, description: str) -> None:
    """Create the label if it is missing. An existing label is not modified."""
    if api.find_json(f"/repos/{repo}/labels/{api.quote_segment(name)}"):
        return
    try:
        api.post_json(
            f"/repos/{repo}/labels", name=name, color=color, description=description[:100]
        )
    except RequestRejectedError as error:
        if "already_exists" not in error.reason:
            raise
