"""Notifications that wait to be sent."""

from typing import Any


def up(migrator: Any, db: Any) -> None:
    db.execute_sql("""
        CREATE TABLE notification (
            id INTEGER PRIMARY KEY,
            state TEXT NOT NULL CHECK (state IN ('pending', 'sent', 'failed')),
            since TEXT NOT NULL,
            issue_id INTEGER REFERENCES issue,
            event TEXT NOT NULL,
            title TEXT NOT NULL,
            body TEXT NOT NULL,
            link TEXT,
            reached TEXT NOT NULL,
            attempts INTEGER NOT NULL,
            not_before TEXT NOT NULL
        ) STRICT""")
    db.execute_sql("CREATE INDEX notification_state ON notification (state)")
