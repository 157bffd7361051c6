"""Which automations are on, how far they have read, and the work that GitHub's events ask for."""

from typing import Any

SCHEMA = """
CREATE TABLE activation (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    state TEXT NOT NULL CHECK (state IN ('enabled', 'disabled')),
    since TEXT NOT NULL
) STRICT;

CREATE TABLE feed (
    id INTEGER PRIMARY KEY,
    automation TEXT NOT NULL,
    repo TEXT NOT NULL,
    began_at TEXT NOT NULL,
    read_to TEXT NOT NULL,
    UNIQUE (automation, repo)
) STRICT;

CREATE TABLE work (
    id INTEGER PRIMARY KEY,
    automation TEXT NOT NULL,
    repo TEXT NOT NULL,
    number INTEGER NOT NULL,
    event TEXT NOT NULL,
    authorised_at TEXT NOT NULL,
    state TEXT NOT NULL CHECK (state IN
        ('waiting', 'leasing', 'working', 'ending', 'ended', 'skipped')),
    since TEXT NOT NULL,
    uid TEXT NOT NULL UNIQUE,
    issue_id INTEGER UNIQUE REFERENCES issue,
    not_before TEXT NOT NULL,
    failures INTEGER NOT NULL,
    outcome TEXT NOT NULL,
    why TEXT NOT NULL,
    notes TEXT NOT NULL,
    UNIQUE (automation, repo, number, event)
) STRICT;

CREATE INDEX work_state ON work (state);

CREATE UNIQUE INDEX one_work_at_a_time ON work (automation, repo, number)
WHERE state IN ('leasing', 'working', 'ending');

CREATE TABLE lease (
    id INTEGER PRIMARY KEY,
    work_id INTEGER NOT NULL UNIQUE REFERENCES work,
    minutes INTEGER NOT NULL,
    renew_at TEXT NOT NULL
) STRICT;
"""


def up(migrator: Any, db: Any) -> None:
    for statement in SCHEMA.split(";\n\n"):
        db.execute_sql(statement)
