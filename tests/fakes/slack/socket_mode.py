"""A Socket Mode server."""

import json
import socket
import threading
import uuid
from contextlib import suppress

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve


class SocketModeServer:
    def __init__(self):
        self.connections, self.unacknowledged = [], set()
        self._server = serve(self._serve_connection, "127.0.0.1", 0)
        self.url = f"ws://127.0.0.1:{self._server.socket.getsockname()[1]}/link"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def _serve_connection(self, connection):
        self.connections.append(connection)
        with suppress(ConnectionClosed):
            connection.send(json.dumps({"type": "hello"}))
            for text in connection:
                self.unacknowledged.discard(json.loads(text)["envelope_id"])
        self.connections.remove(connection)

    def send_envelope(self, envelope_type, payload):
        """Like Slack, deliver to only one connection, and to none if none is open."""
        envelope = {"envelope_id": str(uuid.uuid4()), "type": envelope_type, "payload": payload}
        for connection in self.connections[-1:]:
            self.unacknowledged.add(envelope["envelope_id"])
            with suppress(ConnectionClosed):
                connection.send(json.dumps(envelope))

    def drop_connections(self):
        for connection in list(self.connections):
            with suppress(OSError):
                connection.socket.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.drop_connections()
        self._server.shutdown()
