"""The value type for every back-off and retry schedule."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Self


@dataclass(frozen=True)
class RetryPolicy:
    """The delays after consecutive failures. The last delay repeats.

    `max_retries` is the number of retries after the first attempt; None means no limit.
    """

    delays: tuple[timedelta, ...]
    max_retries: int | None = None

    @classmethod
    def from_seconds(cls, *delay_seconds: float, max_retries: int | None = None) -> Self:
        return cls(tuple(timedelta(seconds=seconds) for seconds in delay_seconds), max_retries)

    @classmethod
    def from_doubling(
        cls, initial: timedelta, maximum: timedelta, *, max_retries: int | None = None
    ) -> Self:
        """Create a policy whose delay starts at `initial` and doubles up to `maximum`."""
        if initial <= timedelta():
            raise ValueError(f"initial must be positive, not {initial}")
        delays = [min(initial, maximum)]
        while delays[-1] < maximum:
            delays.append(min(2 * delays[-1], maximum))
        return cls(tuple(delays), max_retries)

    def get_delay(self, failure_count: int, jitter: float = 0) -> timedelta:
        """Return the delay after `failure_count` (from 1) consecutive failures.

        `jitter` is a signed fraction of the delay. The result never exceeds the longest delay.
        """
        index = min(max(failure_count, 1), len(self.delays)) - 1
        return min(self.delays[index] * (1 + jitter), max(self.delays))

    def allows_retry(self, failure_count: int) -> bool:
        return self.max_retries is None or failure_count <= self.max_retries
