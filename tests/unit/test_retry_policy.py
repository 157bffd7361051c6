from datetime import timedelta

import pytest

from autopilot.utils.retry import RetryPolicy

MINUTE = timedelta(minutes=1)


def test_a_doubling_delay_stops_at_the_maximum():
    policy = RetryPolicy.from_doubling(MINUTE, 5 * MINUTE)
    assert [policy.get_delay(count) / MINUTE for count in (1, 2, 3, 4, 10**6)] == [1, 2, 4, 5, 5]


def test_a_maximum_below_the_initial_delay_applies_from_the_first_failure():
    assert RetryPolicy.from_doubling(MINUTE, MINUTE / 2).get_delay(1) == MINUTE / 2


def test_jitter_never_exceeds_the_maximum():
    policy = RetryPolicy.from_seconds(10, 20)
    delays = [policy.get_delay(1, -0.2), policy.get_delay(1, 0.2), policy.get_delay(2, 0.2)]
    assert [delay.total_seconds() for delay in delays] == [8, 12, 20]


def test_max_retries_counts_the_attempts_after_the_first():
    policy = RetryPolicy.from_seconds(1, max_retries=2)
    assert [policy.allows_retry(count) for count in (1, 2, 3)] == [True, True, False]


def test_a_delay_that_cannot_double_is_rejected():
    with pytest.raises(ValueError, match="initial must be positive"):
        RetryPolicy.from_doubling(timedelta(), MINUTE)
