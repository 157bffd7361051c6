from autopilot.core.runs.kinds import Loop
from autopilot.sessions.snapshots.retention import prune_snapshots

_PRUNE_INTERVAL_SECONDS = 6 * 3600


def _prune_periodically() -> float:
    prune_snapshots()
    return _PRUNE_INTERVAL_SECONDS


LOOPS = (Loop("snapshots", _prune_periodically, min_interval_seconds=_PRUNE_INTERVAL_SECONDS),)
