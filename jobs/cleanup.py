"""Log rotation and removal of stale files in `.state`. Workspaces and history are never removed."""

import os
import shutil
from collections.abc import Iterator
from datetime import timedelta
from itertools import pairwise
from pathlib import Path

from autopilot.core.runs import queue
from autopilot.models import Issue, Session
from autopilot.models.issue import CLOSED
from autopilot.models.session import CURRENT
from autopilot.system.service_paths import get_launchd_stderr_path
from autopilot.utils import clock, locks, paths

MAX_LOG_BYTES = 5 * 2**20
ROTATED_LOG_COUNT = 3
MAX_TRANSCRIPT_AGE = timedelta(days=14)
MAX_TOTAL_TRANSCRIPT_BYTES = 200 * 2**20
_MAX_KEEP_GOING_AGE = timedelta(days=30)
_MIN_ORPHAN_AGE = timedelta(hours=1)  # a newer file may belong to a row that is not committed yet


def remove_stale_files(*, old_logs: bool = False) -> list[Path]:
    """Return the removed paths. With `old_logs`, also remove the rotated logs."""
    with locks.acquire_lock("clean"):
        _rotate_log()
        _truncate_service_stderr()
        stale_paths = [*_find_expired_transcripts(), *_find_orphaned_files()]
        stale_paths += paths.get_state_directory().glob("*.log.[0-9]") if old_logs else ()
        for path in stale_paths:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)
    return stale_paths


def _rotate_log() -> None:
    log = paths.get_log_path()
    if log.exists() and log.stat().st_size > MAX_LOG_BYTES:
        names = [log, *(Path(f"{log}.{number}") for number in range(1, ROTATED_LOG_COUNT + 1))]
        for newer, older in reversed(list(pairwise(names))):
            if newer.exists():
                os.replace(newer, older)


def _truncate_service_stderr() -> None:
    """launchd keeps the file open, so it cannot be renamed. The log has a copy of its records."""
    path = get_launchd_stderr_path()
    if path.exists() and path.stat().st_size > MAX_LOG_BYTES:
        os.truncate(path, 0)


def _is_older(path: Path, age: timedelta) -> bool:
    try:
        return path.lstat().st_mtime < (clock.now() - age).timestamp()
    except FileNotFoundError:  # removed by another process since it was listed
        return False


def _find_expired_transcripts() -> Iterator[Path]:
    total_bytes = 0
    for path in sorted(paths.get_state_directory().glob("transcripts/*"), reverse=True):
        total_bytes += path.stat().st_size
        if total_bytes > MAX_TOTAL_TRANSCRIPT_BYTES or _is_older(path, MAX_TRANSCRIPT_AGE):
            yield path


def _find_orphaned_files() -> Iterator[Path]:
    state = paths.get_state_directory()
    per_session = [*state.glob("sessions/*"), *paths.get_home().glob("cache/*-*-*-*-*")]
    in_use = {session.uid for session in Session.select().where(Session.state.in_(CURRENT))}
    temporary = [*state.glob("tmp/*"), *state.glob("backups/*.partial")]
    in_use |= {f"run-{run.id}" for run in queue.list_unfinished_runs()}
    for path in [*per_session, *temporary, *state.glob("locks/run-*")]:
        if path.name not in in_use and _is_older(path, _MIN_ORPHAN_AGE):
            yield path
    for path in state.glob("unsure/*-*"):  # in-flight calls; the name starts with the issue's id
        if not Issue.filter(Issue.status.not_in(CLOSED), id=path.name.split("-")[0]).exists():
            yield path
    yield from (path for path in state.glob("keep-going/*") if _is_older(path, _MAX_KEEP_GOING_AGE))
