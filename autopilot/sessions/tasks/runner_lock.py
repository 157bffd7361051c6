"""The lock that allows one `autopilot run` at a time."""

from collections.abc import Iterator
from contextlib import contextmanager

from autopilot.utils import locks

_ACTIVITY_LOCK = "queue-sign"  # separate, so that probing it never makes a runner fail


@contextmanager
def acquire_runner_lock() -> Iterator[bool]:
    """Yield whether this process acquired the lock."""
    with (
        locks.acquire_lock("queue", wait=False) as is_acquired,
        locks.acquire_lock(_ACTIVITY_LOCK, wait=is_acquired),
    ):
        yield is_acquired


def is_runner_active() -> bool:
    with locks.acquire_lock(_ACTIVITY_LOCK, wait=False) as is_free:
        return not is_free
