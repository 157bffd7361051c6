"""The agent that runs a session, and the agent that a hold stops. Until now there was only one."""

from typing import Any


def up(migrator: Any, db: Any) -> None:
    db.execute_sql("ALTER TABLE session ADD COLUMN agent TEXT NOT NULL DEFAULT 'claude'")
    db.execute_sql("ALTER TABLE hold ADD COLUMN agent TEXT NOT NULL DEFAULT ''")
    db.execute_sql(
        "UPDATE hold SET agent = 'claude' WHERE reason NOT IN ('paused', 'budget', 'disk')"
    )
