"""An index for the latest item of a thread by role, so that filing does not read the thread."""

from typing import Any


def up(migrator: Any, db: Any) -> None:
    db.execute_sql("""
        CREATE INDEX decision_thread_order ON decision (
            thread,
            iif(json_extract(source, '$.closed') IS NULL, json_extract(source, '$.by'), 'closed'),
            coalesce(json_extract(source, '$.at'), ''),
            id
        )""")
