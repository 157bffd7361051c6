"""A plain SQLite connection for hooks, which cannot afford to import peewee."""

import sqlite3
from typing import Any, override

from autopilot.utils.wakeups import find_written_tables, wake_daemon


class WakingConnection(sqlite3.Connection):
    """When it closes, it wakes the daemon's loops that read the tables written through it."""

    _written_tables: frozenset[str] = frozenset()

    @override
    def execute(self, sql: str, parameters: Any = (), /) -> sqlite3.Cursor:
        self._written_tables = self._written_tables.union(find_written_tables(sql))
        return super().execute(sql, parameters)

    @override
    def close(self) -> None:
        has_changes = self.total_changes > 0
        super().close()
        if has_changes:
            wake_daemon(self._written_tables)
