"""The engine: `huey_consumer autopilot.jobs.huey` runs all of it."""

from typing import Any

lazy from autopilot.jobs.consumer import get_huey


def __getattr__(name: str) -> Any:
    """Create the huey instance on first use, because that opens a file in the home."""
    if name == "huey":
        return get_huey()
    raise AttributeError(name)
