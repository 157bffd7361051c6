"""The plugins for the owner's own sessions. To add one, add a line to `_PLUGIN_FACTORIES`."""

from collections.abc import Callable

lazy from autopilot.agents.claude import plugin as claude_plugin
lazy from autopilot.agents.opencode import plugin as opencode_plugin
lazy from autopilot.agents.pi import plugin as pi_plugin
lazy from autopilot.agents.protocol import Plugin

# The lambdas defer each lazy import until its plugin is used.
_PLUGIN_FACTORIES: frozendict[str, Callable[[], Plugin]] = frozendict(
    claude=lambda: claude_plugin,
    pi=lambda: pi_plugin.build_plugin(),
    opencode=lambda: opencode_plugin.build_plugin(),
)


def list_plugin_names() -> list[str]:
    return list(_PLUGIN_FACTORIES)


def get_plugin(name: str) -> Plugin:
    return _PLUGIN_FACTORIES[name]()
