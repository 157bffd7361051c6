"""Whether the owner is looking at an issue, on the board or in its terminal.

A view is a file's modification time, because a commit would refresh every open page.
"""

import os
from contextlib import suppress
from pathlib import Path

from autopilot.models import Issue, Session
from autopilot.models.session import LIVE
from autopilot.utils import clock, paths
from autopilot.utils.errors import AutopilotError
lazy from autopilot.system import tmux

VIEW_SECONDS = 15  # the board renews a view every 10 s
_TERMINAL_IDLE_SECONDS = 120


def _get_view_path(issue: Issue) -> Path:
    return paths.ensure_state_directory("views") / str(issue.id)


def record_view(issue: Issue) -> None:
    (path := _get_view_path(issue)).touch()
    os.utime(path, (timestamp := clock.now().timestamp(), timestamp))


def end_view(issue: Issue) -> None:
    _get_view_path(issue).unlink(missing_ok=True)


def is_being_viewed(issue: Issue) -> bool:
    now = clock.now().timestamp()
    with suppress(FileNotFoundError):
        if abs(now - _get_view_path(issue).stat().st_mtime) < VIEW_SECONDS:
            return True
    if session := Session.filter(Session.state.in_(LIVE), issue=issue).first():
        with suppress(AutopilotError):  # no tmux server, so no terminal
            return now - tmux.get_last_input_time(session.uid) < _TERMINAL_IDLE_SECONDS
    return False
