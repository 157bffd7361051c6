"""Whether a failed outward call was denied by Claude Code, and so never left this machine."""

from typing import Any


def up(migrator: Any, db: Any) -> None:
    db.execute_sql("ALTER TABLE outward_call ADD COLUMN denied INTEGER NOT NULL DEFAULT 0")
