import click

from autopilot.agents import plugins
from autopilot.cli.output import print_text
lazy from autopilot.agents import registry


@click.command("install")
@click.option(
    "--agent",
    type=click.Choice(plugins.list_plugin_names(), case_sensitive=False),
    help="The agent to install it in. By default, those that the settings use.",
)
@click.option("--remove", is_flag=True, help="Uninstall the plugin.")
def install_plugin(agent: str | None, remove: bool) -> None:
    """Install the plugin that adds keep-going to your own agent sessions.

    In Claude Code it adds /autopilot:init, :add, :status, :why, :on and :off. In pi and OpenCode
    it adds /autopilot on, status and off. The daemon updates it after an upgrade. Run it again
    after moving the home.

    \b
    autopilot install
    autopilot install --agent pi
    """
    available_names = plugins.list_plugin_names()
    names = [agent] if agent else [entry.name for entry in registry.list_configured_agents()]
    if not (names := [name for name in names if name in available_names]):
        raise click.UsageError(f"Pass --agent with one of: {', '.join(available_names)}")
    for plugin in map(plugins.get_plugin, names):
        print_text("\n".join(plugin.remove_plugin() if remove else plugin.install_plugin()))
