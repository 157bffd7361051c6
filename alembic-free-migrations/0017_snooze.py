"""The time until which an issue is hidden."""

from typing import Any


def up(migrator: Any, db: Any) -> None:
    db.execute_sql("ALTER TABLE issue ADD COLUMN snoozed_until TEXT")
    db.execute_sql(
        "CREATE INDEX issue_snoozed ON issue (snoozed_until, status, workstream)"
        " WHERE snoozed_until IS NOT NULL"
    )
