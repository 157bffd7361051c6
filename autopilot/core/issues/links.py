"""Links that the owner or a session adds to an issue, and the issue's own URL."""

from urllib.parse import quote

from autopilot.core.issues.lifecycle import add_link
from autopilot.models import Issue, Link
from autopilot.models.issue import LinkKind
from autopilot.settings.config import get_config
from autopilot.utils import paths
from autopilot.utils.errors import AutopilotError

APP_SCHEME = "claude://"
MAX_URL_LENGTH = 2000
MAX_LINKS = 100


def attach_link(issue: Issue, url: str, title: str, subtitle: str, *, actor: str) -> None:
    if not url.lower().startswith(("https://", "http://")) or " " in url or not url.isprintable():
        raise AutopilotError("a link is an address that starts with https:// and has no spaces")
    if len(url) > MAX_URL_LENGTH:
        raise AutopilotError(f"the address is over the limit of {MAX_URL_LENGTH:,} characters")
    if Link.filter(Link.url != url, issue=issue).count() >= MAX_LINKS:
        raise AutopilotError(f"{issue.key} has reached the limit of {MAX_LINKS} links")
    add_link(issue, url, title, subtitle, actor=actor)


def get_issue_url(issue: Issue) -> str:
    """Return the URL of `issue` in Linear, or else on the local board."""
    if link := Link.get_or_none(issue=issue, kind=LinkKind.BOARD):
        return str(link.url)
    return f"{get_board_origin()}/issues/{quote(issue.key)}"


def get_board_origin() -> str:
    return get_config().board_url or f"http://127.0.0.1:{get_board_port()}"


def get_board_port() -> int:
    """Return the board's loopback port, regardless of `board_url`."""
    path = paths.get_board_port_path()
    return int(path.read_text()) if path.exists() else get_config().port
