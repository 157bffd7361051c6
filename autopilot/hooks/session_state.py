"""The guard's inputs for a session: its policy file, search results and drafts."""

import json
import os
lazy import sqlite3
lazy import subprocess
lazy import sys
lazy from typing import Any

from autopilot.policy import connectors, hosts
from autopilot.utils import string_paths
from autopilot.utils.file_versions import get_file_version

# Only text that the session cannot have written, so no briefings, session links or watcher reports.
# An automation's source URL is excluded because third parties can comment on that page.
_PROVIDED_TEXT_QUERY = """
WITH this AS (SELECT *, kind != 'automation' AS may_see_source FROM issue WHERE id = ?1)
SELECT title || ' ' || description FROM this
UNION ALL SELECT coalesce(url, '') FROM this WHERE may_see_source
UNION ALL SELECT body FROM comment WHERE issue_id = ?1 AND kind = 'instruction'
UNION ALL SELECT link.url FROM link, this
    WHERE issue_id = ?1 AND link.kind = 'source' AND may_see_source
UNION ALL SELECT url || ' ' || body FROM decision WHERE issue_id = ?1
"""


def load_policy(session_uid: str) -> dict[str, Any]:
    """Load `policy.json`. If the workstream file has changed since, apply its current rules."""
    with open(string_paths.get_session_path(session_uid, "policy.json"), "rb") as file:
        policy: dict[str, Any] = json.load(file)
    if (source := policy["workstream"]) and get_file_version(source["file"]) != source["version"]:
        command = [sys.executable, "-I", "-m", "autopilot.sessions.print_autonomy", source["name"]]
        policy |= json.loads(subprocess.check_output(command))
    return policy


def append_entry(session_uid: str, name: str, entry: object) -> None:
    """Append in a single write, because hooks run concurrently."""
    with open(
        string_paths.get_session_path(session_uid, f"{name}.jsonl"), "ab", buffering=0
    ) as file:
        file.write(json.dumps(entry).encode() + b"\n")


def _load_entries(session_uid: str, name: str) -> list[Any]:
    try:
        with open(string_paths.get_session_path(session_uid, f"{name}.jsonl"), "rb") as file:
            return [json.loads(line) for line in file]
    except FileNotFoundError:
        return []


def is_url_provided(session_uid: str, issue_id: int, url: str) -> bool:
    is_search_result = any(url in urls for urls in _load_entries(session_uid, "searches"))
    return is_search_result or is_url_in_issue(issue_id, url)


def is_url_in_issue(issue_id: int, url: str) -> bool:
    database = string_paths.get_database_path()
    if not os.path.exists(database):
        return False
    texts = sqlite3.connect(database).execute(_PROVIDED_TEXT_QUERY, (issue_id,))
    return any(url in text and hosts.contains_whole_url(url, text) for (text,) in texts)


def reconstruct_drafts(session_uid: str, draft_ids: list[str]) -> dict[str, object]:
    """Return the content of each draft in `draft_ids`, as far as the recorded calls show it.

    A call is recorded before it runs, and its result afterwards, with the words that may be ids.
    """
    entries = _load_entries(session_uid, "drafts") if draft_ids else []
    results = {entry["call"]: entry for entry in entries if "tool" not in entry}
    drafts: dict[str, object] = {}
    for draft_id in draft_ids:
        content: dict[str, object] = {}
        unconfirmed_changes: list[object] = []
        for entry in (entry for entry in entries if "tool" in entry):
            result, arguments = results.get(entry["call"]), entry["arguments"]
            if result and result["failed"]:
                continue
            is_referenced = draft_id in connectors.extract_draft_ids(entry["tool"], arguments)
            is_created = result and not content and draft_id in result["words"]
            if is_created or (result and is_referenced and connectors.is_edit_tool(entry["tool"])):
                content |= arguments
            elif is_referenced:
                unconfirmed_changes.append(arguments)
        if content:
            drafts[f"draft {draft_id}"] = content
        for number, change in enumerate(unconfirmed_changes, 1):
            drafts[f"draft {draft_id}, possible change {number}"] = change
    return drafts
