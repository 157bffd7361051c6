"""The JSON that release e1ee49f stored for automation runs and alerts."""

import json

import pytest

from autopilot.models.automation import AutomationRun
from autopilot.models.automation_notes import LabelRole
from autopilot.models.github import Alert

CODING_NOTES = {
    "restarted": True,
    "covers": ["comment-1", "inline-2"],
    "labels": {"working_label": "agent:working", "in_review_label": "agent:in-review"},
    "done_label": "in_review_label",
    "took_over": " It takes over from run dead.",
    "title": "Fix it",
    "feedback": [["comment-1", None], ["inline-2", 2]],
    "turns": 60,
    "last_turn": 75,
    "committed_for": 9,
    "commit": "abc",
    "gated": "abc",
    "retried": True,
    "pushed": "abc",
}
FINDING = {"path": "app.py", "line": 2, "severity": "blocking", "comment": "It overflows."}
REVIEW_NOTES = {
    "reading": {
        "commit": "abc",
        "summary": "It adds.",
        "inline": [],
        "elsewhere": [FINDING],
        "caveats": [],
    },
    "readings": 1,
}
ALERT_CONTENT = {
    "status": "resolved",
    "labels": {"alertname": "Disk"},
    "annotations": {},
    "startsAt": "2027-01-01T09:00:00Z",
    "endsAt": "2027-01-01T10:00:00Z",
    "generatorURL": "http://prometheus.example.com",
    "fingerprint": "abc",
    "leftOut": 3,
}


@pytest.mark.parametrize(
    ("column", "stored"),
    [
        (AutomationRun.notes, {}),
        (AutomationRun.notes, CODING_NOTES),
        (AutomationRun.notes, REVIEW_NOTES),
        (Alert.content, ALERT_CONTENT),
    ],
    ids=["empty", "coding", "review", "alert"],
)
def test_released_json_survives_a_round_trip(column, stored):
    assert json.loads(column.db_value(column.decode_json(json.dumps(stored)))) == stored


def test_released_notes_decode_to_label_roles():
    notes = AutomationRun.notes.decode_json(json.dumps(CODING_NOTES))
    assert notes.done_label is LabelRole.IN_REVIEW
    assert notes.labels[LabelRole.WORKING] == "agent:working"
