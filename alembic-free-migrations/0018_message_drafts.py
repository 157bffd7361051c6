"""Each message that a session drafted, with the text that was finally sent."""

from typing import Any


def up(migrator: Any, db: Any) -> None:
    db.execute_sql("""
        CREATE TABLE message_draft (
            id INTEGER PRIMARY KEY,
            issue_id INTEGER NOT NULL REFERENCES issue,
            at TEXT NOT NULL,
            tool TEXT NOT NULL,
            recipient TEXT NOT NULL,
            body TEXT NOT NULL,
            sent_body TEXT,
            sent_at TEXT,
            CHECK ((sent_body IS NULL) = (sent_at IS NULL))
        ) STRICT""")
    db.execute_sql("CREATE INDEX message_draft_issue ON message_draft (issue_id)")
    db.execute_sql("CREATE INDEX message_draft_sent_at ON message_draft (sent_at)")
