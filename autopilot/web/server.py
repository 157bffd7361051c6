"""Serving the board from a thread of the daemon."""

from contextlib import ExitStack

from autopilot.core.runs.kinds import Loop
from autopilot.settings.config import get_config
from autopilot.system.http_server import ListenError, Server
from autopilot.utils import locks
from autopilot.utils.errors import AutopilotError
from autopilot.web import address, app, live

LOOPS = (Loop("board", live.changes.poll_database, min_interval_seconds=0.05),)
_until_exit = ExitStack()


def serve_in_background() -> str:
    """Return the sign-in link. The server already accepts connections."""
    try:
        port = Server(app.create_app(), address.HOST, get_config().port).port
    except ListenError as cause:
        raise AutopilotError(
            f"the board cannot use port {get_config().port}: {cause}; "
            "stop what is using it, or set another `port:` in autopilot.yaml"
        ) from None
    address.record_port(port)
    _until_exit.enter_context(locks.acquire_lock(address.SERVER_LOCK))
    return address.build_sign_in_link(port, address.load_keys().secret)
