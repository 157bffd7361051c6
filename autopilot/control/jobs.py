"""Two loops for each channel: one blocks on the service, and the other sends the outbox."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from autopilot.control.daily_report import send_due_report
from autopilot.core.runs import health
from autopilot.core.runs.kinds import Loop
from autopilot.models import Job
from autopilot.models.control import ControlMessage, ControlMessageState, Pairing
from autopilot.settings.control_registry import CONTROL_CHANNELS
from autopilot.utils import clock, locks
from autopilot.utils.retry import RetryPolicy
from autopilot.utils.wakeups import is_daemon_running
lazy from autopilot.control import delivery, receiving
lazy from autopilot.core.control import pairing, protocol
lazy from autopilot.system import network

log = logging.getLogger(__name__)
_POLL_TIMEOUT_SECONDS = 25
_RETRY_POLICY = RetryPolicy.from_seconds(0.5, 1, 2, 5, 15, 30)


@dataclass
class _Backoff:
    """Runs a step of the channel `name`, and ignores wake-ups until a retry is due."""

    name: str
    step: Callable[[str], float]
    failure_count: int = 0
    retry_at: float = 0  # on the awake clock

    def run_step(self) -> float:
        if (remaining_seconds := self.retry_at - clock.get_awake_seconds()) > 0:
            return remaining_seconds
        try:
            wait_seconds = self.step(self.name)
        except protocol.ChannelError as error:
            self.failure_count += 1
            if self.failure_count == 1:
                log.warning("%s: %s", self.name, error)
            delay = _RETRY_POLICY.get_delay(self.failure_count).total_seconds()
            wait_seconds = error.retry_after_seconds or delay
            self.retry_at = clock.get_awake_seconds() + wait_seconds
        else:
            self.failure_count = 0
        return wait_seconds


def receive_commands(name: str, timeout_seconds: float = 0) -> float:
    row = Pairing.get_or_none(channel=name)
    if not row or not (row.account_id or pairing.has_valid_code(row)):
        return math.inf
    job_name = pairing.get_job_name(name)
    with locks.acquire_lock(f"control-{name}-receive", wait=False) as acquired:
        if not acquired:
            return 1
        try:
            if row := Pairing.get_or_none(channel=name):  # the cursor is current under the lock
                receiving.receive_batch(row, timeout_seconds)
        except protocol.ChannelError as error:
            if network.is_online():
                health.record_failure(job_name, str(error))
            else:
                health.record_skip(job_name)
            raise
    if Job.filter(Job.failures > 0, name=job_name).exists():
        health.record_success(job_name)
    return 0


def send_messages(name: str) -> float:
    pending = ControlMessage.filter(state=ControlMessageState.PENDING, channel=name)
    if Pairing.filter(channel=name).exists() or pending.exists():
        with locks.acquire_lock(f"control-{name}-send"):
            delivery.relay_notifications()
            while delivery.deliver_next_message(name):
                pass
    return math.inf


def _receive_without_daemon(name: str) -> float:
    """Let `tick` apply commands. It cannot block, so it has no use for the daemon's loop."""
    if not is_daemon_running():
        receive_commands(name)
    return math.inf


def _build_loops(name: str) -> tuple[Loop, ...]:
    long_poll = partial(receive_commands, timeout_seconds=_POLL_TIMEOUT_SECONDS)
    return (
        Loop(f"{name}-receive", _Backoff(name, long_poll).run_step, 0.02, daemon_only=True),
        Loop(f"{name}-catch-up", _Backoff(name, _receive_without_daemon).run_step),
        Loop(f"{name}-send", _Backoff(name, send_messages).run_step, min_interval_seconds=0.1),
    )


LOOPS = (
    Loop("report", send_due_report, min_interval_seconds=5),
    *(loop for name in CONTROL_CHANNELS for loop in _build_loops(name)),
)
