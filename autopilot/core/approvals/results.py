"""Waiting for the results of approved calls that the engine executes."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from autopilot.core.approvals import execution, states
from autopilot.core.approvals.protocol import ENGINE_TOOLS
from autopilot.core.approvals.states import RequestState
from autopilot.models import Approval, Comment, Issue

_TIMEOUT_SECONDS = 5
_POLL_SECONDS = 0.02


class CallReport(NamedTuple):
    note: str | None  # None if the call had no result before the timeout
    has_failed: bool


def wait_for_results(issue: Issue, approvals: Sequence[Approval]) -> Iterator[CallReport]:
    """Yield a report for each of `approvals` that is not a call for the session to repeat."""
    execution.execute_without_daemon(issue)
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    for approval in approvals:
        if approval.tool not in ENGINE_TOOLS:
            continue
        keys = (f"executed:{approval.id}", f"postponed:{approval.id}")
        notes = Comment.filter(issue=issue, once__in=keys).order_by(Comment.id.desc())
        while not notes.exists() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        note = notes.clone().first()
        state = states.get_state(approval.reload_row())
        yield CallReport(note and note.body, state in (RequestState.FAILED, RequestState.UNKNOWN))
