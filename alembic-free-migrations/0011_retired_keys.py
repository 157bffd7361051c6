"""The keys of issues that were lost when the database was replaced."""

from typing import Any


def up(migrator: Any, db: Any) -> None:
    db.execute_sql("""
        CREATE TABLE retired_key (
            id INTEGER PRIMARY KEY,
            key TEXT NOT NULL COLLATE NOCASE UNIQUE,
            number INTEGER NOT NULL
        ) STRICT""")
    db.execute_sql("CREATE INDEX retired_key_number ON retired_key (number)")
