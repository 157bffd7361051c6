"""Alert triage's settings, and the webhook's address and token."""

import hashlib
import hmac
import secrets
import socket
from datetime import datetime
from typing import cast

from autopilot.automations.alerts import NAME
from autopilot.automations.enabled import list_enabled_automations
from autopilot.models.automation import Activation, ActivationState
from autopilot.models.github import WebhookToken
from autopilot.settings.automations import AlertTriage, CodingSettings, automations
from autopilot.utils import clock, listen_address
from autopilot.utils.errors import AutopilotError

PATH = "/alerts"


def find_enabled_settings() -> AlertTriage | None:
    automation = list_enabled_automations(AlertTriage).get(NAME)
    return automation.settings if automation else None


def get_enabled_time() -> datetime:
    """Return when alert triage was enabled. Alerts stored before then are ignored."""
    activation = Activation.get_or_none(name=NAME, state=ActivationState.ENABLED)
    return activation.since if activation else clock.now()


def load_settings() -> AlertTriage:
    """Load the settings, whether or not alert triage is enabled."""
    return cast(AlertTriage, automations.load_required(NAME).settings)


def get_triage_label(settings: AlertTriage) -> str:
    """Reject a `ready_label`: labels are added as the owner, so it would start the issue worker."""
    all_settings = (other.settings for other in automations.load_all().values())
    ready_labels = {
        other.ready_label.casefold()
        for other in (CodingSettings(), *all_settings)
        if isinstance(other, CodingSettings)
    }
    if settings.triage_label.casefold() in ready_labels:
        raise AutopilotError(
            f"triage_label is {settings.triage_label}, which only a person may add; "
            f"choose another in automations/{NAME}.yaml"
        )
    return settings.triage_label


def issue_webhook_token() -> dict[str, str]:
    """Generate a token that replaces the previous one. Return it with the webhook's URL."""
    get_triage_label(settings := load_settings())
    host, port = listen_address.parse_listen_address(settings.listen)
    host = socket.gethostname() if host in ("0.0.0.0", "::") else host
    token = secrets.token_urlsafe(32)
    WebhookToken.replace(id=1, digest=_hash_token(token)).execute()
    return {"url": f"http://{f'[{host}]' if ':' in host else host}:{port}{PATH}", "token": token}


def is_authorized(authorization: str) -> bool:
    scheme, _, token = authorization.partition(" ")
    stored = WebhookToken.get_or_none()
    matches = stored and hmac.compare_digest(stored.digest, _hash_token(token.strip()))
    return bool(matches) and scheme.lower() == "bearer"


def _hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
