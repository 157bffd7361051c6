"""A JSON-RPC client for `codex app-server`, and the process that it talks to."""

import json
import os
import subprocess
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from websockets.exceptions import WebSocketException
from websockets.sync.client import ClientConnection, unix_connect

from autopilot.utils.errors import AutopilotError

type Message = dict[str, Any]

MAX_MESSAGE_BYTES = 64 * 2**20
_START_TIMEOUT_SECONDS = 30
_REQUEST_TIMEOUT_SECONDS = 45
# The server treats SIGHUP and SIGTERM as a request to finish its turn first.
_WATCHDOG_SCRIPT = 'read _; rm -f "$0"; kill -KILL 0'


class AppServerError(AutopilotError):
    """The server rejected a request, did not answer, or closed the connection."""


class Client:
    def __init__(self, connection: ClientConnection) -> None:
        self._connection = connection
        self._backlog: deque[Message] = deque()  # received while waiting for a response
        self._request_count = 0

    def send_message(self, message: Message) -> None:
        try:
            self._connection.send(json.dumps(message))
        except (WebSocketException, OSError) as error:
            raise AppServerError(f"Codex's app server closed the connection: {error}") from None

    def call_method(self, method: str, **parameters: object) -> Any:
        self._request_count += 1
        self.send_message({"id": self._request_count, "method": method, "params": parameters})
        deadline = time.monotonic() + _REQUEST_TIMEOUT_SECONDS
        while message := self._read_message(deadline - time.monotonic()):
            if "method" in message:
                self._backlog.append(message)
            elif "error" in message:
                raise AppServerError(f"Codex refused {method}: {message['error']['message']}")
            else:
                return message["result"]
        raise AppServerError(f"Codex did not answer {method} in {_REQUEST_TIMEOUT_SECONDS} seconds")

    def receive_message(self, timeout: float | None = None) -> Message | None:
        """Return the server's next notification or request, or None after `timeout` seconds."""
        return self._backlog.popleft() if self._backlog else self._read_message(timeout)

    def start_turn(self, thread_id: str, text: str, **parameters: object) -> None:
        """Submit `text` verbatim. It joins the running turn, if there is one."""
        prompt = [{"type": "text", "text": text.encode(errors="replace").decode()}]
        self.call_method("turn/start", threadId=thread_id, input=prompt, **parameters)

    def _read_message(self, timeout: float | None) -> Message | None:
        try:
            message: Message = json.loads(self._connection.recv(timeout))
        except TimeoutError:
            return None
        except (WebSocketException, OSError) as error:
            raise AppServerError(f"Codex's app server closed the connection: {error}") from None
        return message


@contextmanager
def connect_client(socket_path: Path) -> Iterator[Client]:
    try:
        connection = unix_connect(
            str(socket_path),
            compression=None,
            max_size=MAX_MESSAGE_BYTES,
            ping_interval=None,
            close_timeout=0.1,
        )
    except (WebSocketException, OSError) as error:
        raise AppServerError(f"Codex's app server is unreachable: {error}") from None
    with connection:
        client = Client(connection)
        client.call_method(
            "initialize",
            clientInfo={"name": "autopilot", "version": "1"},
            capabilities={"experimentalApi": True},
        )
        client.send_message({"method": "initialized"})
        yield client


@contextmanager
def run_server(
    program: str, codex_home: Path, socket_path: Path, environment: Mapping[str, str]
) -> Iterator[Client]:
    """Start a server that is killed when the block ends, or when this process dies."""
    log_path = codex_home / "server.log"
    socket_path.unlink(missing_ok=True)
    watchdog_command = ["/bin/sh", "-c", _WATCHDOG_SCRIPT, str(socket_path)]
    with log_path.open("wb") as log:
        watchdog = subprocess.Popen(
            watchdog_command, stdin=subprocess.PIPE, process_group=0, env={"PATH": os.defpath}
        )
        try:
            server = subprocess.Popen(
                [program, "app-server", "--listen", f"unix://{socket_path}"],
                cwd=codex_home,
                env={**environment, "CODEX_HOME": str(codex_home)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=watchdog.pid,
            )
        except OSError:
            watchdog.communicate()
            raise
    with server, watchdog:
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while not socket_path.exists():
            if server.poll() is not None or time.monotonic() > deadline:
                output = log_path.read_text(errors="replace").strip()[-500:]
                raise AppServerError(f"Codex's app server did not start: {output}")
            time.sleep(0.02)
        with connect_client(socket_path) as client:
            yield client
