"""The recorded states of workspaces."""

from typing import Any


def up(migrator: Any, db: Any) -> None:
    db.execute_sql("""
        CREATE TABLE snapshot (
            id INTEGER PRIMARY KEY,
            issue_id INTEGER NOT NULL REFERENCES issue,
            workspace_id INTEGER NOT NULL REFERENCES workspace,
            at TEXT NOT NULL,
            turn INTEGER NOT NULL,
            kind TEXT NOT NULL CHECK (kind IN ('session', 'undo', 'removal')),
            phase TEXT NOT NULL CHECK (phase IN ('before', 'after')),
            is_pristine INTEGER NOT NULL,
            state TEXT NOT NULL
        ) STRICT""")
    db.execute_sql("CREATE UNIQUE INDEX snapshot_turn ON snapshot (issue_id, turn, phase)")
    db.execute_sql("CREATE INDEX snapshot_workspace ON snapshot (workspace_id)")
