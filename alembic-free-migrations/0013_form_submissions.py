"""Idempotency keys of the board's forms."""

from typing import Any


def up(migrator: Any, db: Any) -> None:
    db.execute_sql("""
        CREATE TABLE form_submission (
            id INTEGER PRIMARY KEY,
            digest TEXT NOT NULL UNIQUE,
            message TEXT NOT NULL,
            page TEXT NOT NULL,
            expires_at TEXT NOT NULL
        ) STRICT""")
    db.execute_sql("CREATE INDEX form_submission_expiry ON form_submission (expires_at)")
