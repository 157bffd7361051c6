"""The numbers under which approvals are shown, and the calls that had an effect outside."""

from typing import Any

SCHEMA = """
ALTER TABLE approval ADD COLUMN number INTEGER;

ALTER TABLE approval ADD COLUMN shown_at TEXT;

CREATE UNIQUE INDEX approval_number ON approval (issue_id, number);

CREATE TABLE outward_call (
    id INTEGER PRIMARY KEY,
    uid TEXT NOT NULL UNIQUE,
    issue_id INTEGER NOT NULL REFERENCES issue,
    approval_id INTEGER UNIQUE REFERENCES approval,
    at TEXT NOT NULL,
    tool TEXT NOT NULL,
    arguments TEXT NOT NULL,
    outcome TEXT CHECK (outcome IN ('done', 'failed')),
    reported INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE INDEX outward_call_issue ON outward_call (issue_id, tool);

CREATE INDEX outward_call_unreported ON outward_call (issue_id) WHERE NOT reported;
"""


def up(migrator: Any, db: Any) -> None:
    for statement in SCHEMA.split(";\n\n"):
        db.execute_sql(statement)
