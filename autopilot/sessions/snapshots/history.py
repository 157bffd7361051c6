"""An issue's turns, each with the snapshots before and after it.

An undo and the removal of a workspace are numbered as turns too, so `undo --turn N` reverts either.
"""

from dataclasses import dataclass

from autopilot.models import Issue, Workspace
from autopilot.models.snapshot import Snapshot, SnapshotPhase, TurnKind
from autopilot.utils.errors import AutopilotError


@dataclass(frozen=True)
class Turn:
    number: int
    kind: TurnKind
    before: Snapshot
    after: Snapshot | None  # None while the turn runs, and for a removal


def list_turns(issue: Issue) -> list[Turn]:
    """Oldest first. Empty before the first turn and after the snapshots have expired."""
    rows = list(Snapshot.filter(issue=issue).order_by(Snapshot.id))
    ends = {row.turn: row for row in rows if row.phase == SnapshotPhase.AFTER}
    return [
        Turn(row.turn, row.kind, row, ends.get(row.turn))
        for row in rows
        if row.phase == SnapshotPhase.BEFORE
    ]


def find_turn(issue: Issue, number: int | None) -> Turn:
    """Turn `number`, or the first turn if it is None."""
    if not (turns := list_turns(issue)):
        raise AutopilotError(
            f"{issue.key} has no snapshots: no session has worked on it, its workspace is over "
            "the size limit, or they have expired"
        )
    for turn in turns:
        if number in (None, turn.number):
            return turn
    raise AutopilotError(f"{issue.key} has no turn {number}; its turns are 1 to {turns[-1].number}")


def get_latest_snapshot(issue_id: int) -> Snapshot | None:
    row: Snapshot | None = Snapshot.filter(issue=issue_id).order_by(Snapshot.id.desc()).first()
    return row


def get_pristine_snapshot(workspace: Workspace) -> Snapshot | None:
    """The worktree at `workspace.path` as it was created, before any session ran in it."""
    query = Snapshot.select().join(Workspace).where(Snapshot.is_pristine)
    query = query.where(Snapshot.issue == workspace.issue_id, Workspace.path == workspace.path)
    row: Snapshot | None = query.order_by(Snapshot.id.desc()).first()
    return row


def get_open_turn_start(issue_id: int) -> Snapshot | None:
    """The snapshot before a session's turn that has no snapshot after it yet."""
    row = get_latest_snapshot(issue_id)
    is_open = row and row.phase == SnapshotPhase.BEFORE and row.kind == TurnKind.SESSION
    return row if is_open else None
