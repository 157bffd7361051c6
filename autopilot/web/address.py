"""The board's port and sign-in secret, both stored in `.state`.

A browser sends a host's cookies to every port, so a cookie for `/` would reach any other server on
this machine that the owner visits. The board is therefore served under an unguessable path,
and its cookie is limited to that path. This also separates the boards of two homes.
"""

import hmac
import secrets
from dataclasses import dataclass

from autopilot.utils import clock, locks, paths
from autopilot.utils.files import write_atomically
lazy from autopilot.settings.config import get_config

HOST = "127.0.0.1"
SERVER_LOCK = "board"  # the lock that the server holds
TICKET_SECONDS = 60


@dataclass(frozen=True)
class Keys:
    secret: str

    def _derive_key(self, purpose: str) -> str:
        return hmac.new(self.secret.encode(), purpose.encode(), "sha256").hexdigest()[:32]

    @property
    def base(self) -> str:
        return "/" + self._derive_key("path")[:16]

    @property
    def cookie(self) -> str:
        return self._derive_key("cookie")

    def create_ticket(self) -> str:
        """Return a short-lived substitute for the secret, for use in a browser's arguments."""
        return self._sign_claim(
            f"{int(clock.now().timestamp()) + TICKET_SECONDS}-{secrets.token_hex(4)}"
        )

    def _sign_claim(self, claim: str) -> str:
        return f"{claim}.{self._derive_key(f'ticket {claim}')}"

    def is_valid_ticket(self, ticket: str) -> bool:
        claim = ticket.partition(".")[0]
        is_authentic = compare_secrets(ticket, self._sign_claim(claim))
        return is_authentic and int(claim.partition("-")[0]) >= clock.now().timestamp()


def compare_secrets(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())


def load_keys() -> Keys:
    file = paths.get_state_directory() / "board-secret"
    if not file.exists():
        with locks.acquire_lock("board-secret"):
            if not file.exists():
                rotate_keys()
    return Keys(file.read_text())


def rotate_keys() -> None:
    """Sign out all browsers and invalidate all links."""
    write_atomically(paths.ensure_state_directory() / "board-secret", secrets.token_urlsafe(24))


def record_port(port: int) -> None:
    write_atomically(paths.get_board_port_path(), str(port))


def get_serving_port() -> int | None:
    with locks.acquire_lock(SERVER_LOCK, wait=False) as acquired:
        return None if acquired else int(paths.get_board_port_path().read_text())


def build_sign_in_path(key: str) -> str:
    return f"/sign-in?key={key}"


def build_sign_in_link(port: int, key: str) -> str:
    return (get_config().board_url or f"http://{HOST}:{port}") + build_sign_in_path(key)
