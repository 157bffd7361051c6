"""pi's keep-going extension. Autopilot's own sessions do not load it."""

from pathlib import Path

from autopilot.agents.pi.installation import PACKAGE
from autopilot.agents.script_plugin import ScriptPlugin
from autopilot.settings import agent_files
from autopilot.settings.config import get_config


def build_plugin() -> ScriptPlugin:
    return ScriptPlugin(
        display_name="pi",
        program=get_config().pi,
        package=PACKAGE,
        source=Path(__file__).with_name("keep_going.js"),
        target=agent_files.get_pi_config_directory() / "extensions" / "autopilot.js",
        hook_name="pi_plugin",
    )
