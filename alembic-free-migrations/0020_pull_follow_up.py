"""The base of a published pull request, and the items that keep-going skipped in a directory."""

from typing import Any

SKIPPED_ITEM = """
CREATE TABLE skipped_item (
    id INTEGER PRIMARY KEY,
    issue_id INTEGER NOT NULL REFERENCES issue,
    directory TEXT NOT NULL,
    name TEXT NOT NULL,
    briefing TEXT NOT NULL,
    at TEXT NOT NULL,
    UNIQUE (directory, name)
) STRICT
"""


def up(migrator: Any, db: Any) -> None:
    for column in ("base_branch", "base_commit"):
        db.execute_sql(f"ALTER TABLE published_pull ADD COLUMN {column} TEXT NOT NULL DEFAULT ''")
    db.execute_sql(SKIPPED_ITEM)
