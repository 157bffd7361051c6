"""Running the last release in a test home."""

from tests.support.home import RELEASED_PROGRAM

_UNRELEASED_SETTINGS = ("slack_api_url", "telegram_api_url")


def use_released_program(home):
    """The release rejects unknown keys in autopilot.yaml, so newer settings become variables."""
    home.program = RELEASED_PROGRAM
    for key in home.settings.keys() & _UNRELEASED_SETTINGS:
        home.env[f"AUTOPILOT_{key.upper()}"] = home.settings.pop(key)
    home.update_settings()
