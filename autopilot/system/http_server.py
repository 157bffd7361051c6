"""Uvicorn on a separate thread, for the board and the alert webhook."""

import asyncio
import logging
import socket
import threading
from concurrent.futures import Future
from typing import override

import uvicorn
from starlette.types import ASGIApp

from autopilot.utils.errors import AutopilotError

log = logging.getLogger(__name__)
_REQUEST_GRACE_SECONDS = 0.25


class ListenError(AutopilotError):
    """The message is only the cause. The caller adds the setting to change."""


class Server(uvicorn.Server):
    """Listens from construction until `stop_serving` or process exit."""

    def __init__(self, app: ASGIApp, host: str, port: int) -> None:
        listener = _create_listener(host, port)
        logging.getLogger("uvicorn").parent = log
        settings = uvicorn.Config(
            app,
            loop="asyncio",
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,  # it would contain the board's sign-in link
            proxy_headers=False,
            timeout_graceful_shutdown=5,
        )
        super().__init__(settings)
        self.port: int = listener.getsockname()[1]
        self._stopped: Future[None] = Future()
        self._thread = threading.Thread(
            target=self.run, args=([listener],), name="web", daemon=True
        )
        self._thread.start()

    @override
    async def main_loop(self) -> None:
        """Wait without polling; uvicorn's implementation wakes ten times a second."""
        await asyncio.wrap_future(self._stopped)

    @override
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Stop accepting, then answer or close every connection that was accepted.

        asyncio builds a connection's transport one iteration after `accept`. If the server closes
        in between, that fails silently and the socket stays open until a garbage collection, which
        an idle daemon may not reach: the client waits for its own timeout.
        """
        for listener in sockets or ():
            asyncio.get_running_loop().remove_reader(listener)
        await asyncio.sleep(0)
        for server in self.servers:
            server.close()
        await asyncio.sleep(_REQUEST_GRACE_SECONDS)  # uvicorn drops those with no request yet
        await super().shutdown(sockets)
        for server in self.servers:
            server.abort_clients()  # those that outlasted `timeout_graceful_shutdown`
        await asyncio.sleep(0)  # an aborted transport closes its socket in the next iteration

    def stop_serving(self) -> None:
        self._stopped.set_result(None)
        self._thread.join()


def _create_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise ListenError(str(error.strerror).partition(" (")[0].lower()) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
