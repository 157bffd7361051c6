"""The keys of a signal with `source: command`."""

from autopilot.settings.fields import FreeText
from autopilot.settings.signals import SignalSettings


class CommandSettings(SignalSettings, frozen=True, kw_only=True):
    command: FreeText
    """A shell command that prints items as JSON Lines."""
