"""SQL results become typed rows, and typed rows become JSON objects."""

import json
from typing import NamedTuple

from autopilot.core.queries.rows import fetch_rows, serialize_rows
from autopilot.models.issue import IssueOutcome, IssueStatus


class ExampleRow(NamedTuple):
    status: IssueStatus
    outcome: IssueOutcome | None
    is_open: bool


def test_columns_are_matched_by_name_and_converted_to_the_annotated_type(home):
    sql = "SELECT 1 AS is_open, NULL AS outcome, ? AS status UNION ALL SELECT 0, 'failed', 'done'"
    first, second = fetch_rows(ExampleRow, sql, "start")
    assert first.status is IssueStatus.START and first.outcome is None and first.is_open is True
    assert second.outcome is IssueOutcome.FAILED and second.is_open is False


def test_nested_rows_are_serialized_as_objects():
    value = {"rows": [ExampleRow(IssueStatus.DONE, None, False)], "pair": (1, 2)}
    assert json.loads(json.dumps(serialize_rows(value))) == {
        "rows": [{"status": "done", "outcome": None, "is_open": False}],
        "pair": [1, 2],
    }
