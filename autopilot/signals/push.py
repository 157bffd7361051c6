"""Push: a source's change notification enqueues a run of its signal.

A notification carries no data. The run fetches by cursor like any other, so a lost notification
only delays an item until the next poll. Each signal has a listener thread, which blocks in
`Source.wait_for_change`, and a dispatcher thread, which merges notifications into runs.
"""

import logging
import math
import threading
import time
from datetime import timedelta

from autopilot.core.runs import queue
from autopilot.core.sources import Source, get_source
from autopilot.models import Run, db
from autopilot.models.run import RunKind, RunState
from autopilot.settings.secrets import redact_secrets
from autopilot.settings.signals import Signal, signals
from autopilot.signals import pending_items
from autopilot.utils.retry import RetryPolicy

log = logging.getLogger(__name__)
_RECONNECT_POLICY = RetryPolicy.from_doubling(timedelta(seconds=1), timedelta(minutes=2))
_STABLE_CONNECTION_SECONDS = 60  # a connection that lasted this long resets the back-off
_MIN_RUN_INTERVAL_SECONDS = 1
_RUN_POLL_SECONDS = 0.1


class Subscription:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._change_event, self._stop_event = threading.Event(), threading.Event()

    def start_threads(self) -> None:
        for target in (self._listen_for_changes, self._dispatch_runs):
            name = f"push:{self.source.signal.name}"
            threading.Thread(target=target, name=name, daemon=True).start()

    def stop_threads(self) -> None:
        self._stop_event.set()
        self._change_event.set()

    def _listen_for_changes(self) -> None:
        """Errors are only logged: the signal's runs report them, with their remedy."""
        attempt_count, last_message = 0, ""
        while not self._stop_event.is_set():
            started_at = time.time()
            try:
                self.source.wait_for_change(self._change_event.set, self._stop_event)
            except Exception as error:
                if (message := redact_secrets(str(error))) != last_message:
                    log.info("%s: push is reconnecting: %s", self.source.signal.job, message)
                last_message = message
            was_stable = time.time() - started_at >= _STABLE_CONNECTION_SECONDS
            attempt_count = 1 if was_stable else attempt_count + 1
            self._stop_event.wait(_RECONNECT_POLICY.get_delay(attempt_count).total_seconds())

    def _dispatch_runs(self) -> None:
        while self._change_event.wait() and not self._stop_event.is_set():
            try:
                is_enqueued = self._enqueue_run()
            except Exception as error:  # a full disk, for example
                log.warning("%s: cannot enqueue a run: %s", self.source.signal.job, error)
                is_enqueued = True
            self._stop_event.wait(_MIN_RUN_INTERVAL_SECONDS if is_enqueued else _RUN_POLL_SECONDS)
        db.close()

    def _enqueue_run(self) -> bool:
        """Return False if it is too early. A run that has started may have missed the change."""
        name = self.source.signal.name
        if pending_items.get_triage_cooldown_seconds(name):
            return False
        if Run.filter(kind=RunKind.SIGNAL, name=name, state=RunState.RUNNING).exists():
            return False
        self._change_event.clear()
        run = queue.enqueue_run(RunKind.SIGNAL, name, cause="its source reported a change")
        if run.state != RunState.QUEUED:
            self._change_event.set()
        return True


_subscriptions: dict[str, Subscription] = {}  # by signal name


def update_subscriptions() -> float:
    """Start and stop threads to match the signal files."""
    current = {name: signal for name, signal in signals.load_all().items() if _is_immediate(signal)}
    for name, subscription in list(_subscriptions.items()):
        if name not in current or current[name].settings != subscription.source.signal.settings:
            _subscriptions.pop(name).stop_threads()
    for name in current.keys() - _subscriptions.keys():
        if (source := get_source(current[name])) and source.supports_push():
            _subscriptions[name] = Subscription(source)
            _subscriptions[name].start_threads()
    return math.inf


def _is_immediate(signal: Signal) -> bool:
    return not (signal.settings.paused or signal.settings.cron or signal.settings.delay)
