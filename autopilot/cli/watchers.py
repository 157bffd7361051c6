from datetime import timedelta

import click

from autopilot.cli.output import (
    format_age,
    format_local_timestamp,
    json_option,
    print_json,
    print_table,
    print_text,
)
from autopilot.core.issues import lifecycle
from autopilot.models import OWNER
from autopilot.models.watcher import WatcherState
from autopilot.settings import fields
from autopilot.signals.watchers import management
from autopilot.utils.durations import parse_duration
from autopilot.utils.errors import AutopilotError


@click.command("watch")
@click.argument("key", required=False)
@click.argument("what", required=False)
@click.option("--every", type=parse_duration, metavar="DURATION", help="Check interval (30m).")
@click.option(
    "--for", "duration", type=parse_duration, metavar="DURATION", help="Expire after (14d)."
)
@click.option("--signal", help="Read with this signal's tools. By default, the issue's own signal.")
@click.option("--tools", multiple=True, help="Read with these comma-separated tools.")
@click.option("--check", metavar="COMMAND", help="Ask the model only when its output changes.")
@click.option("--waiting", is_flag=True, help="The issue waits for others, so put it in Waiting.")
@json_option
def watch_issue(
    key: str | None,
    what: str | None,
    every: timedelta | None,
    duration: timedelta | None,
    signal: str | None,
    tools: tuple[str, ...],
    check: str | None,
    waiting: bool,
    as_json: bool,
) -> None:
    """Watch what an issue waits for. With no arguments, list the watchers.

    \b
    autopilot watch L1 "a review of the pull request" --check "gh pr view 12 --json reviews"
    """
    if what is None:
        if every or duration or signal or tools or check or waiting:
            raise click.UsageError("give the issue's KEY and WHAT to watch for")
        return _print_watchers(key, as_json)
    watcher = management.set_watcher(
        lifecycle.require_issue(key or ""),
        what,
        every=every,
        duration=duration,
        signal=signal,
        tools=[rule for text in tools for rule in fields.convert_value(text, fields.Names)],
        check=check,
        waiting=waiting,
        actor=OWNER,
    )
    if as_json:
        return print_json(management.summarize_watcher(watcher))
    condition = "" if watcher.state == WatcherState.ACTIVE else " once it is in Review or Waiting"
    return print_text(f"{watcher.issue.key} is watched{condition}.")


def _print_watchers(key: str | None, as_json: bool) -> None:
    issue = lifecycle.require_issue(key) if key else None
    rows = [
        management.summarize_watcher(watcher)
        for watcher in management.list_watchers()
        if not issue or watcher.issue_id == issue.id
    ]
    if as_json:
        return print_json(rows)
    if not rows:
        return print_text("No watchers.")
    return print_table(
        ("key", "state", "by", "every", "looked", "ends", "what"),
        [_format_row(row) for row in rows],
    )


def _format_row(row: management.WatcherSummary) -> tuple[str, ...]:
    has_own_check = row["check"] or row["tools"]
    return (
        row["key"],
        row["state"],
        "check" if row["check"] else row["signal"] or "tools",
        row["every"] if has_own_check else "",
        format_age(row["checked_at"]) if has_own_check else "",
        format_local_timestamp(row["expires_at"]) if row["expires_at"] else "",
        row["what"],
    )


@click.command("unwatch")
@click.argument("key")
def unwatch_issue(key: str) -> None:
    """Remove an issue's watcher.

    \b
    autopilot unwatch L1
    """
    issue = lifecycle.require_issue(key)
    if not management.remove_watcher(issue, actor=OWNER):
        raise AutopilotError(f"{issue.key} has no watcher; `autopilot watch` lists them")
    print_text(f"{issue.key} is no longer watched.")
