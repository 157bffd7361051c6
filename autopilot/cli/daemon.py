"""The commands `up`, `tick` and `reconcile`."""

import sys
from collections.abc import Iterable

import click

from autopilot.cli.output import json_option, print_json, print_table, print_text
from autopilot.core.runs.kinds import Loop
from autopilot.jobs import logs
from autopilot.utils import paths
from autopilot.utils.errors import AutopilotError
lazy from autopilot.cli.doctor import print_check
lazy from autopilot.jobs import one_shot
lazy from autopilot.jobs.consumer import get_huey
lazy from autopilot.maintenance.doctor import run_startup_checks
lazy from autopilot.web import server


@click.command("up")
def run_daemon() -> None:
    """Run the daemon and the board until stopped. Sessions continue after it exits.

    \b
    autopilot up
    """
    get_huey().create_consumer().run(_serve_board)


def _serve_board() -> Iterable[Loop]:
    link = server.serve_in_background()
    print_text(f"Autopilot is running on {paths.get_home()}")
    # The link is a secret, and a service's output goes to a journal.
    print_text(
        f"The board: {link}" if sys.stdout.isatty() else "`autopilot board` opens the board."
    )
    for check in run_startup_checks():
        print_check(check)
    return server.LOOPS


@click.command("tick")
def run_tick() -> None:
    """Run all due jobs once. Use it from cron instead of `up`.

    \b
    * * * * * autopilot tick
    """
    logs.configure_logging()
    if errors := one_shot.run_tick():
        raise AutopilotError("; ".join(errors))


@click.command("reconcile")
@click.option("--dry-run", is_flag=True, help="Pull, then only print the planned actions.")
@json_option
def reconcile_issues(dry_run: bool, as_json: bool) -> None:
    """Pull from Linear, reconcile sessions and workspaces with the issues, and push.

    \b
    autopilot reconcile --dry-run
    """
    logs.configure_logging()
    outcome = one_shot.reconcile_with_linear(dry_run=dry_run)
    rows = [
        {"action": step.action, "key": step.key, "reason": step.reason} for step in outcome.actions
    ]
    if as_json:
        print_json(rows)
    elif rows:
        print_table(("action", "key", "reason"), (list(row.values()) for row in rows))
    else:
        print_text("Nothing to do.")
    if outcome.errors:
        raise AutopilotError("; ".join(outcome.errors))


launch_alias = click.Command(
    "launch",
    params=reconcile_issues.params,
    callback=reconcile_issues.callback,
    help="The same as `autopilot reconcile`.",
)
