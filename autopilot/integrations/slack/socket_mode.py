"""The process's single Socket Mode connection, shared by signals and the control channel.

Slack distributes an app's events among its connections, so a second one would take events from the
first. Messages are only hints to poll, so each envelope is acknowledged on receipt.

slack-sdk's built-in client is not used, because it notices a closed TCP connection only when a
later ping fails.
"""

import json
import logging
import threading
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

lazy from websockets.exceptions import WebSocketException
lazy from websockets.protocol import State
lazy from websockets.sync.client import ClientConnection, connect

from autopilot.integrations.slack.api import APP_TOKEN, SlackApi
from autopilot.utils.errors import AutopilotError

type Payload = Mapping[str, Any]

log = logging.getLogger(__name__)
MAX_QUEUED_PAYLOADS = 1000
_MAX_FRAME_BYTES = 2**24
CHECK_INTERVAL_SECONDS = 2  # between a subscriber's calls of `ensure_connected`


class Subscription:
    """Queues the payloads that `accepts` selects. Both callbacks run on the receiving thread."""

    def __init__(self, accepts: Callable[[Payload], bool], on_change: Callable[[], None]) -> None:
        self.accepts, self._on_change = accepts, on_change
        self._payloads: deque[Payload] = deque()
        self._has_gap = False
        self._lock = threading.Lock()

    def take_payloads(self) -> tuple[list[Payload], bool]:
        """Return the queued payloads, and whether others may have been missed."""
        with self._lock:
            payloads, has_gap = list(self._payloads), self._has_gap
            self._payloads.clear()
            self._has_gap = False
        return payloads, has_gap

    def add_payload(self, payload: Payload) -> None:
        with self._lock:
            if len(self._payloads) == MAX_QUEUED_PAYLOADS:
                self._payloads.popleft()
                self._has_gap = True
            self._payloads.append(payload)
        self._on_change()

    def record_gap(self) -> None:
        with self._lock:
            self._has_gap = True
        self._on_change()


class _Connection:
    def __init__(self) -> None:
        self.subscriptions: list[Subscription] = []
        self._socket: ClientConnection | None = None
        self._lock = threading.Lock()

    def ensure_connected(self) -> None:
        with self._lock:
            if self._socket and self._socket.state == State.OPEN:
                return
            url = SlackApi(APP_TOKEN).call_method("apps.connections.open")["url"]
            opened: Future[ClientConnection] = Future()
            threading.Thread(
                target=self._receive_frames, args=(url, opened), name="slack-socket", daemon=True
            ).start()
            try:
                self._socket = opened.result()
            except (OSError, WebSocketException) as error:
                raise AutopilotError(f"cannot open Slack's Socket Mode: {error}") from None

    def close_socket(self) -> None:
        with self._lock:
            if self._socket:
                self._socket.close()

    def _receive_frames(self, url: str, opened: Future[ClientConnection]) -> None:
        """The library pings every 20 s, which detects a connection that died during sleep."""
        try:
            with connect(url, close_timeout=1, max_size=_MAX_FRAME_BYTES) as socket:
                opened.set_result(socket)
                for text in socket:
                    frame = json.loads(text)
                    if frame.get("type") == "disconnect":
                        return
                    self._dispatch_frame(frame)
                    if envelope_id := frame.get("envelope_id"):
                        socket.send(json.dumps({"envelope_id": envelope_id}))
        except Exception as error:  # the next connection's `hello` makes each subscriber poll
            if opened.done():
                log.info("Slack's Socket Mode connection ended: %s", error)
            else:
                opened.set_exception(error)

    def _dispatch_frame(self, frame: Payload) -> None:
        for subscription in list(self.subscriptions):
            if frame.get("type") == "hello":
                subscription.record_gap()
            elif "payload" in frame and subscription.accepts(frame["payload"]):
                subscription.add_payload(frame["payload"])


_connection = _Connection()


def ensure_connected() -> None:
    _connection.ensure_connected()


def add_subscription(subscription: Subscription) -> None:
    _connection.subscriptions.append(subscription)
    subscription.record_gap()


def remove_subscription(subscription: Subscription) -> None:
    """Removing the last subscription closes the connection."""
    _connection.subscriptions.remove(subscription)
    if not _connection.subscriptions:
        _connection.close_socket()
