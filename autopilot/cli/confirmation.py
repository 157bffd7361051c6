"""Checks that the owner, and not a session, confirms an action."""

import os

import click

from autopilot.utils.errors import AutopilotError
from autopilot.utils.text import format_keys
lazy from autopilot.sessions.tasks import permissions

yes_option = click.option(
    "-y",
    "--yes",
    is_flag=True,
    envvar=("AUTOPILOT_NONINTERACTIVE", "CLAUDE_AUTOPILOT_NONINTERACTIVE"),
    help="Allow, without asking, tasks that skip permissions or need access outside their project.",
)


def reject_session_caller(action: str) -> None:
    if "AUTOPILOT_SESSION" in os.environ:
        raise AutopilotError(f"a session cannot {action}; run this in a terminal of your own")


def confirm_unguarded_tasks(yes: bool, command: str) -> bool:
    """On a terminal, ask about issues that wait to run unguarded. Return False if declined."""
    if yes:
        permissions.record_acknowledgement(f"{command} --yes")
    if not (keys := permissions.list_blocked_keys()):
        return True
    click.echo(f"{format_keys(keys)} would run unguarded. {permissions.WARNING}", err=True)
    if not os.isatty(0):
        click.echo("That waits until you accept it with `autopilot run --yes`.", err=True)
        return True
    if accepted := click.confirm("Allow that, now and from now on?", err=True):
        permissions.record_acknowledgement(f"answered in {command}")
    return accepted
