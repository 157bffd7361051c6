"""JSON that the released version stored for the mirror, edits and watchers still decodes."""

import json

import pytest

from autopilot.integrations.linear.mirror import fields
from autopilot.integrations.linear.mirror.fields import SyncedField
from autopilot.models.dream import Edit
from autopilot.models.mirror import Mirror, Team
from autopilot.models.mirror_values import SeenValues, SendingValues
from autopilot.models.watcher import Watcher

LOCAL_VALUES = {"text": "a1", "workstream": None, "priority": 0, "status": "review"}
REMOTE_VALUES = {"unarchived": "review", "their_text": "b2", "at": "2026-12-01T10:00:00.123456Z"}


@pytest.mark.parametrize(
    ("column", "stored"),
    [
        (Team.statuses, {"triage": "id-1", "done": "id-2"}),
        (Mirror.seen, {}),
        (Mirror.seen, LOCAL_VALUES),
        (Mirror.seen, LOCAL_VALUES | REMOTE_VALUES),
        (Mirror.sending, {}),
        (Mirror.sending, {"workstream": None}),
        (Mirror.sending, LOCAL_VALUES | {"words": "c3"}),
        (Edit.lines, {"finance": {"old": [], "new": ["- invoice"]}}),
        (Edit.sections, {"finance": {"before": "", "after": "- invoice"}}),
        (Watcher.reads, {"check": "true", "folder": "/tmp"}),
        (Watcher.reads, {"signal": "mail", "tools": ["mcp__mail__read"], "by_session": True}),
        (Watcher.seen, {"output": ""}),
    ],
)
def test_a_released_value_survives_a_round_trip(column, stored):
    assert json.loads(column.db_value(column.decode_json(json.dumps(stored)))) == stored


def test_a_suggested_edit_of_an_unknown_workstream_decodes():
    assert Edit.sections.decode_json('{"legal": {"before": null}}')["legal"].before is None


def test_a_pending_removal_of_the_workstream_differs_from_no_pending_write():
    seen, remote = SeenValues(workstream="finance"), SeenValues(workstream=None)
    removal = SendingValues(workstream=None)
    assert removal and not SendingValues()
    assert fields.list_remote_changes(remote, seen, removal) == []
    assert fields.list_remote_changes(remote, seen, SendingValues()) == [SyncedField.WORKSTREAM]
