"""The Linear team, and each issue's counterpart in it."""

from typing import Any

SCHEMA = """
CREATE TABLE team (
    id INTEGER PRIMARY KEY CHECK (id = 1),
    uid TEXT NOT NULL,
    name TEXT NOT NULL,
    key TEXT NOT NULL,
    title TEXT NOT NULL DEFAULT '',
    owner TEXT NOT NULL,
    shared INTEGER NOT NULL,
    statuses TEXT NOT NULL,
    projects TEXT NOT NULL,
    labels TEXT NOT NULL,
    refreshed_at TEXT,
    connected_at TEXT,
    read_until TEXT,
    history_id INTEGER NOT NULL,
    full_at TEXT
) STRICT;

CREATE TABLE mirror (
    id INTEGER PRIMARY KEY,
    issue_id INTEGER NOT NULL UNIQUE REFERENCES issue,
    team TEXT,
    gone TEXT,
    dirty INTEGER NOT NULL,
    checked_at TEXT,
    seen TEXT NOT NULL,
    sending TEXT NOT NULL,
    failures INTEGER NOT NULL,
    error TEXT NOT NULL,
    not_before TEXT,
    refused TEXT NOT NULL,
    comment_id INTEGER NOT NULL,
    links TEXT NOT NULL
) STRICT;

CREATE INDEX mirror_dirty ON mirror (dirty);

CREATE INDEX mirror_refused ON mirror (refused);
"""


def up(migrator: Any, db: Any) -> None:
    for statement in SCHEMA.split(";\n\n"):
        db.execute_sql(statement)
