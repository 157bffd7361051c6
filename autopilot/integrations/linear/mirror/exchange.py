"""One exchange with Linear: poll, then send the writes that are still pending, under a lock."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

import msgspec

from autopilot.core.runs import health
from autopilot.integrations.linear import client as linear_client
from autopilot.integrations.linear.mirror import (
    JOB_NAME,
    LOCK_NAME,
    catalogue,
    diagnostics,
    inbound,
    outbound,
    outbox,
    polling,
)
from autopilot.models import Issue
from autopilot.models.mirror import Team
from autopilot.models.run import JobHealth
from autopilot.settings.config import get_config
from autopilot.utils import clock, locks
from autopilot.utils.errors import AutopilotError, PostponedError

_BATCH_SIZE = 10  # issues to write after each poll
_MAX_BATCHES = 100
_QUOTA_RESERVE = 0.1  # the fraction of the rate limit that is reserved for polls
_SUCCESS_RECORD_INTERVAL = timedelta(minutes=1)


class MirrorCursor(msgspec.Struct, frozen=True):
    limited_until: datetime | None = None  # the end of the last rate limit


def pull_changes() -> None:
    """Apply Linear's changes to the local board."""
    if get_config().linear_team:
        run_exchange(write=False)


def push_changes() -> None:
    """Send all pending writes, polling for the owner's changes before each batch."""
    if get_config().linear_team and diagnostics.describe_outbox(limit=1):
        run_exchange(write=True)


def run_exchange(*, write: bool) -> None:
    """Raise if the exchange fails. A problem with single writes only affects the job's health."""
    with locks.acquire_lock(LOCK_NAME), _track_health() as problems:
        client = linear_client.get_client()
        team = Team.find_by_name(get_config().linear_team)
        if not team or catalogue.is_stale(team) or (team.shared and not team.connected_at):
            team = catalogue.refresh_team(client, team)
            outbox.retry_rejected_writes(team)
        if not team.connected_at and (exposure := diagnostics.get_exposure_warning(team)):
            raise AutopilotError(exposure)  # probably the wrong team, so do not poll it
        for _ in range(_MAX_BATCHES):
            batch = list_sendable_issues(client, team) if write else []
            errors = inbound.apply_poll_result(team, polling.poll_linear(client, team, batch))
            for issue in batch:
                if issue.uid not in errors and not diagnostics.get_exposure_warning(team):
                    outbound.send_issue_writes(client, team, issue)
            if errors:
                raise AutopilotError(next(iter(errors.values())))
            if not (write and list_sendable_issues(client, team)):
                break
        problems += diagnostics.list_problems(team)


def list_sendable_issues(client: linear_client.LinearClient, team: Team) -> list[Issue]:
    if (
        not team.connected_at
        or diagnostics.get_exposure_warning(team)
        or client.quota_fraction < _QUOTA_RESERVE
    ):
        return []
    return outbox.select_batch(team, _BATCH_SIZE)


@contextmanager
def _track_health() -> Iterator[list[str]]:
    """Record the job's health. The end of a rate limit is stored, so every process respects it."""
    job, now = health.ensure_job(JOB_NAME), clock.now()
    until = job.read_cursor(MirrorCursor).limited_until or now
    if now < until <= now + timedelta(hours=1):
        raise linear_client.RateLimitError(until)
    problems: list[str] = []
    try:
        yield problems
    except PostponedError:
        health.record_skip(JOB_NAME)
        raise
    except AutopilotError as error:
        if isinstance(error, linear_client.RateLimitError):
            job.write_cursor(MirrorCursor(error.until))
        health.record_failure(JOB_NAME, str(error))
        raise
    is_success_recent = (
        job.last_success_at and abs(now - job.last_success_at) < _SUCCESS_RECORD_INTERVAL
    )
    if problems:
        health.record_failure(JOB_NAME, problems[0])
    elif job.state != JobHealth.HEALTHY or not is_success_recent:
        health.record_success(JOB_NAME)
