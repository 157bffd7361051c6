"""The loops that maintain the engine itself: stale files, receipts, the database file and heap."""

import ctypes
import logging
import math
import os
import signal
import sys

from autopilot.agents import plugins
from autopilot.core.runs.kinds import Loop
from autopilot.jobs.cleanup import remove_stale_files
from autopilot.jobs.sleep_inhibitor import SleepInhibitor
from autopilot.models import db, receipts
from autopilot.utils import paths

log = logging.getLogger(__name__)
_CLEANUP_INTERVAL_SECONDS = 3600
_TRIM_INTERVAL_SECONDS = 15
_M_ARENA_MAX = -8  # from glibc's malloc.h


class _ReceiptWriter:
    def __init__(self) -> None:
        self._last_row: object = None

    def update_receipts(self) -> float:
        last_row = db.execute_sql("SELECT id, at FROM history ORDER BY id DESC LIMIT 1").fetchone()
        if last_row != self._last_row:
            receipts.update_receipts()
            self._last_row = last_row
        return math.inf


def exit_if_database_changed() -> float:
    """Send this process SIGTERM if its database is stale. The service then starts a new daemon."""
    path = paths.get_database_path()
    if not path.exists() or path.stat().st_ino != db.inode:
        reason = "was deleted or replaced"
    elif db.execute_sql("PRAGMA user_version").fetchone()[0] > db.schema_version:
        reason = "was migrated by a newer Autopilot"
    else:
        return math.inf
    log.error("stopping, because %s %s", path, reason)
    os.kill(os.getpid(), signal.SIGTERM)
    return math.inf


def create_trim_loops() -> list[Loop]:
    """Limit glibc to one heap arena, and return a loop that releases its free memory.

    By default each thread gets an arena, and each arena keeps its peak size. Call this before the
    threads start. With another C library it does nothing.
    """
    library = ctypes.CDLL(None)
    if not hasattr(library, "malloc_trim"):
        return []
    library.mallopt(_M_ARENA_MAX, 1)

    def trim_heap() -> float:
        library.malloc_trim(0)
        return _TRIM_INTERVAL_SECONDS

    return [Loop("memory", trim_heap, min_interval_seconds=_TRIM_INTERVAL_SECONDS)]


def _run_cleanup() -> float:
    remove_stale_files()
    return _CLEANUP_INTERVAL_SECONDS


def _refresh_plugins() -> float:
    for name in plugins.list_plugin_names():
        plugins.get_plugin(name).refresh_plugin()
    return math.inf


LOOPS = [
    Loop("plugins", _refresh_plugins, min_interval_seconds=_CLEANUP_INTERVAL_SECONDS),
    Loop("clean", _run_cleanup, min_interval_seconds=_CLEANUP_INTERVAL_SECONDS),
    Loop("receipts", _ReceiptWriter().update_receipts),
    Loop("database", exit_if_database_changed, min_interval_seconds=1, daemon_only=True),
]
if sys.platform == "darwin":
    LOOPS.append(Loop("awake", SleepInhibitor().update_process, min_interval_seconds=1))
