from datetime import datetime

from autopilot.utils import clock
from autopilot.utils.errors import AutopilotError, PostponedError

SSO_REMEDY = (
    "authorise the token for SAML single sign-on in GitHub's token settings (Configure SSO)"
)
_REMEDIES = {
    401: "; put a valid GH_TOKEN in .env, or run `gh auth login`",
    403: "; check that the token has access",
    404: "; check the name, and that the token has access",
}


class RequestRejectedError(AutopilotError):
    """GitHub returned an error status. `reason` joins its message and its details."""

    def __init__(self, request: str, status: int, reason: str, sso: str = "") -> None:
        remedy = f"; {SSO_REMEDY}" if sso else _REMEDIES.get(status, "")
        super().__init__(f"GitHub refused {request} ({status} {reason}){remedy}")
        self.sso = sso  # the `X-GitHub-SSO` header
        self.status = status
        self.reason = reason


class RateLimitError(PostponedError):
    """GitHub reported a rate limit, or one more write would exceed a limit."""

    def __init__(self, until: datetime) -> None:
        super().__init__(f"waiting for GitHub's rate limit until {clock.format_local_time(until)}")
        self.until = until


class NonFastForwardError(AutopilotError):
    """The push was rejected because the remote branch has commits that the local one lacks."""
