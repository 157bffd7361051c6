class AutopilotError(Exception):
    """An error whose message is one line for the owner, in the form `cause; remedy`."""


class PostponedError(AutopilotError):
    """An external condition prevents the work for now. It does not count as a failure."""


class OfflineError(PostponedError):
    """The network is unreachable."""


class HoldActiveError(PostponedError):
    """A hold is active."""
