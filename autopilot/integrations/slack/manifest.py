"""The manifest from which each owner creates their own Slack app.

An internal app keeps the normal rate limits, which an app that is distributed does not.
"""

import json

_CONVERSATION_TYPES = ("im", "mpim", "channels", "groups")
USER_SCOPES = [
    *(f"{name}:{access}" for name in _CONVERSATION_TYPES for access in ("history", "read")),
    *("chat:write", "files:read", "files:write", "search:read", "users:read"),
]
BOT_SCOPES = ["chat:write", "files:read", "files:write", "im:history", "im:read", "im:write"]
_MANIFEST = {
    "display_information": {"name": "Autopilot"},
    "features": {
        "bot_user": {"display_name": "Autopilot"},
        "app_home": {"messages_tab_enabled": True, "messages_tab_read_only_enabled": False},
    },
    "oauth_config": {"scopes": {"user": USER_SCOPES, "bot": BOT_SCOPES}},
    "settings": {
        "socket_mode_enabled": True,
        "interactivity": {"is_enabled": True},
        "event_subscriptions": {
            "user_events": [f"message.{name}" for name in _CONVERSATION_TYPES],
            "bot_events": ["message.im"],
        },
    },
}


def format_instructions() -> str:
    return (
        "At https://api.slack.com/apps, choose Create New App, From a manifest, and paste this:\n\n"
        f"{json.dumps(_MANIFEST)}\n\n"
        "Install the app, and copy its two tokens from OAuth & Permissions. Under Basic "
        "Information, generate an app-level token with the scope connections:write."
    )
