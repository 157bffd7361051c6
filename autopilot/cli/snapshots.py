"""The commands `diff` and `undo`."""

import sys

import click

from autopilot.cli.confirmation import reject_session_caller
from autopilot.cli.output import json_option, print_json, print_text
from autopilot.core.issues import lifecycle
from autopilot.sessions.snapshots import changes, history
from autopilot.sessions.snapshots.undo import apply_undo, plan_undo
from autopilot.utils.errors import AutopilotError


@click.command("diff")
@click.argument("key")
@click.option("--turn", type=click.IntRange(1), metavar="N", help="Only what turn N changed.")
@click.option("--stat", is_flag=True, help="List the changed files instead of their lines.")
@json_option
def show_diff(key: str, turn: int | None, stat: bool, as_json: bool) -> None:
    """Show what an issue's session changed: files, branches and the stash.

    \b
    autopilot diff L1
    autopilot diff L1 --turn 2 --stat
    """
    issue = lifecycle.require_issue(key)
    comparisons = changes.compare_turns(issue, turn)
    files = [
        (comparison, change)
        for comparison in comparisons
        for change in comparison.list_file_changes()
    ]
    git_changes = [line for comparison in comparisons for line in comparison.list_git_changes()]
    patch = (
        ""
        if stat
        else "\n".join(filter(None, (comparison.format_patch() for comparison in comparisons)))
    )
    if as_json:
        turns = [{"turn": entry.number, "kind": entry.kind} for entry in history.list_turns(issue)]
        entries = [
            {"directory": comparison.before.directory, "path": change.path, "change": change.kind}
            for comparison, change in files
        ]
        print_json({"turns": turns, "files": entries, "git": git_changes, "patch": patch})
        return
    file_lines = [f"{change.kind:<8} {changes.format_path(change.path)}" for _, change in files]
    lines = [*git_changes, *(file_lines if stat else filter(None, [patch]))]
    print_text("\n".join(lines) or "No changes.")


@click.command("undo")
@click.argument("key")
@click.option("--turn", type=click.IntRange(1), metavar="N", help="Go back to before turn N.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")
@json_option
def undo_turns(key: str, turn: int | None, yes: bool, as_json: bool) -> None:
    """Restore an issue's workspace as it was before its first turn, or before turn N.

    It lists the changes and asks first. The undo counts as a turn, so it can be undone too.

    \b
    autopilot undo L1
    autopilot undo L1 --turn 3 --yes
    """
    reject_session_caller("undo")
    issue = lifecycle.require_issue(key)
    plan = plan_undo(issue, turn)
    lines = list(plan.describe_changes())
    state = f"{plan.files.root} as it was before turn {plan.turn.number}"
    for path in plan.files.unreadable:
        click.echo(f"Skipping {changes.format_path(path)}: it is not readable.", err=True)
    if lines and not (as_json and yes):
        click.echo("\n  ".join([f"To restore {state}:", *lines]), err=as_json)
    if lines and not yes:
        if not sys.stdin.isatty():
            raise AutopilotError("nothing was changed; add --yes to confirm without a terminal")
        click.confirm("Restore?", abort=True, err=True)
    undo_turn = apply_undo(plan) if lines else None
    if as_json:
        print_json({"turn": plan.turn.number, "changes": lines, "undo_turn": undo_turn})
    elif undo_turn:
        print_text(f"Restored. `autopilot undo {issue.key} --turn {undo_turn}` reverts this.")
    else:
        print_text(f"Nothing to change: this is {state}.")
