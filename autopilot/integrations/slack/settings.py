"""The keys of a signal with `source: slack`."""

from autopilot.settings.fields import Names
from autopilot.settings.signals import SignalSettings


class SlackSettings(SignalSettings, frozen=True, kw_only=True):
    channels: Names = ()
    """Channels whose every message is read, by name without `#`, or by id."""
