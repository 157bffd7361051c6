"""Which issue each task in a file became, and the acknowledgement of running without the guard."""

from typing import Any

SCHEMA = """
CREATE TABLE task_entry (
    id INTEGER PRIMARY KEY,
    identity TEXT NOT NULL UNIQUE,
    issue_id INTEGER NOT NULL UNIQUE REFERENCES issue,
    file TEXT NOT NULL,
    digest TEXT NOT NULL,
    withdrawn INTEGER NOT NULL
) STRICT;

CREATE INDEX task_entry_file ON task_entry (file);

CREATE TABLE acknowledgement (
    id INTEGER PRIMARY KEY,
    at TEXT NOT NULL,
    cause TEXT NOT NULL
) STRICT;
"""


def up(migrator: Any, db: Any) -> None:
    for statement in SCHEMA.split(";\n\n"):
        db.execute_sql(statement)
