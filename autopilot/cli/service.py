import click

from autopilot.cli.output import json_option, print_json, print_text
from autopilot.maintenance.macos_privacy import describe_protected_paths
from autopilot.maintenance.service import Launchd, get_service
from autopilot.settings import home
from autopilot.utils.wakeups import is_daemon_running


@click.group("service")
def service_group() -> None:
    """Run Autopilot at login, as a LaunchAgent or a systemd user unit.

    \b
    autopilot service install
    """


@service_group.command("install")
def create_home_and_service() -> None:
    """Install or update the service with this shell's PATH, and restart it. Sessions continue."""
    home.create_home()
    install_service()


def install_service() -> None:
    if isinstance(get_service(), Launchd) and (problem := describe_protected_paths()):
        click.echo(f"Warning: {problem}", err=True)
    get_service().install_definition()
    print_text(f"Installed and started {get_service().file}")


@service_group.command("uninstall")
def uninstall_service() -> None:
    """Stop and remove the service. The home and its sessions are kept."""
    get_service().remove_definition()
    print_text("The service is not installed.")


@service_group.command("status")
@json_option
def show_service_status(as_json: bool) -> None:
    """Show whether the service is installed and the daemon is running."""
    file, running = get_service().file, is_daemon_running()
    if as_json:
        print_json({"installed": file.exists(), "running": running, "file": str(file)})
    else:
        print_text(f"Installed: {file}" if file.exists() else "Not installed.")
        print_text(f"The daemon is {'running' if running else 'not running'}.")
