"""The Routing that each decision was made under, and the other names of threads."""

from typing import Any

SCHEMA = """
CREATE TABLE routing (
    id INTEGER PRIMARY KEY,
    digest TEXT NOT NULL UNIQUE,
    texts TEXT NOT NULL
) STRICT;

CREATE TABLE thread_alias (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    thread TEXT NOT NULL
) STRICT;

CREATE INDEX decision_item ON decision (item_id, issue_id);

CREATE INDEX decision_word ON decision (thread, state) WHERE state = 'pending'
AND (json_extract(source, '$.by') = 'owner' OR json_extract(source, '$.closed') IS NOT NULL);
"""


def up(migrator: Any, db: Any) -> None:
    for statement in SCHEMA.split(";\n\n"):
        db.execute_sql(statement)
