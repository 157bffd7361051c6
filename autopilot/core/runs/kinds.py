"""What a feature provides to the engine. Its `jobs` module lists them as `KINDS` and `LOOPS`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime

from autopilot.models import Run
from autopilot.models.run import RunKind


@dataclass(frozen=True)
class RunHandler:
    """Slow work, performed by huey's workers.

    `perform` returns a summary. It fails by raising, and is skipped by raising `PostponedError`. A
    crash repeats it from the start. `schedule` returns the next due time of each run name; it is
    called often, so it must be cheap and must not write.
    """

    kind: RunKind
    perform: Callable[[Run], str]
    schedule: Callable[[datetime], Mapping[str, datetime]] = lambda now: {}
    has_health: bool = True


@dataclass(frozen=True)
class Loop:
    """Quick work on a dedicated thread. `step` returns the seconds until it should run again.

    A commit to a table that `step` has read runs it sooner, but at least `min_interval_seconds`
    after the previous step. Commands may also run `step`, so it takes its own lock.
    """

    name: str
    step: Callable[[], float]
    min_interval_seconds: float = 0.25
    daemon_only: bool = False
