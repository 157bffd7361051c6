"""Delete `claude://resume` links, which reopen a conversation without the guard."""

from typing import Any


def up(migrator: Any, db: Any) -> None:
    db.execute_sql("DELETE FROM link WHERE kind = 'session' AND url GLOB 'claude://*'")
    # The sync then deletes their attachments in Linear.
    db.execute_sql("UPDATE mirror SET dirty = 1 WHERE instr(links, 'claude://')")
