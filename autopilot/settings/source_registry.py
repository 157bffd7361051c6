"""The sources that a signal can name in `source:`.

Classes are registered as `module:name` and imported on first use. Commands such as `status` parse
signal files, so they import every `settings_type`, but never a source or its client library.
"""

from pkgutil import resolve_name
from typing import Any, NamedTuple


class SourceRegistration(NamedTuple):
    package: str
    source_type: str  # a `Source`
    settings_type: str = ""  # a subclass of `SignalSettings`, if the source has keys of its own
    reply_channel_type: str = ""  # a `ReplyChannel`, if Autopilot can answer its items

    def import_type(self, reference: str) -> Any:
        """Import `reference`, which is `module:name` relative to `package`."""
        return resolve_name(f"{self.package}.{reference}")


SOURCES = {
    "imap": SourceRegistration(
        "autopilot.integrations.mail",
        "source:ImapSource",
        "settings:ImapSettings",
        "replies:MailReplyChannel",
    ),
    "slack": SourceRegistration(
        "autopilot.integrations.slack",
        "source:SlackSource",
        "settings:SlackSettings",
        "replies:SlackReplyChannel",
    ),
    "command": SourceRegistration(
        "autopilot.integrations.command", "source:CommandSource", "settings:CommandSettings"
    ),
    "github": SourceRegistration("autopilot.integrations.github", "source:GitHubSource"),
    "linear": SourceRegistration("autopilot.integrations.linear", "source:LinearSource"),
}
