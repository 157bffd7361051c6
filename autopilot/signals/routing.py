"""The workstreams' Routing sections, and the stored version that each decision refers to."""

import hashlib
import json
from collections.abc import Mapping

from autopilot.models.decision import Routing
from autopilot.settings.workstreams import workstreams

RoutingTexts = Mapping[str, str]  # by workstream


def get_current_routing() -> dict[str, str]:
    return {name: workstream.routing for name, workstream in workstreams.load_all().items()}


def store_routing(texts: RoutingTexts) -> str:
    """Store `texts` unless that version exists, and return its digest."""
    digest = hashlib.sha256(json.dumps(dict(texts), sort_keys=True).encode()).hexdigest()[:16]
    Routing.insert(digest=digest, texts=dict(texts)).on_conflict(action="nothing").execute()
    return digest


def format_routing(texts: RoutingTexts) -> str:
    """Format `texts` for a prompt, each under its workstream's name."""
    return "\n\n".join(f"## {name}\n{text}" for name, text in texts.items())
