import textwrap

import click

from autopilot.cli.output import format_local_timestamp, json_option, print_json, print_text
lazy from autopilot.signals.dream import journal, voice


@click.group("dream")
def manage_edits() -> None:
    """List, apply or undo the dream's edits. `autopilot schedule dream` runs the dream now.

    \b
    autopilot dream log
    """


@manage_edits.command("log")
@json_option
def list_edits(as_json: bool) -> None:
    """List the latest edits and proposals, with the result of each.

    \b
    autopilot dream log --json
    """
    entries = journal.list_entries()
    if as_json:
        print_json(entries)
        return
    for entry in reversed(entries):
        timestamp = format_local_timestamp(entry["at"])
        print_text(f"Edit {entry['id']}, {timestamp}, {entry['state']}: {entry['pattern']}")
        print_text(textwrap.indent(f"{entry['diff']}\n{entry['result']}\n", "  "))
    if not entries:
        print_text("No Routing edit has been tried.")


@manage_edits.command("apply")
@click.argument("edit", type=click.IntRange(1, 10**18))
def apply_edit(edit: int) -> None:
    """Add a proposed line of writing guidance to its file.

    \b
    autopilot dream apply 7
    """
    entry = voice.apply_proposal(edit)
    print_text(f"Edit {edit} is applied:\n{textwrap.indent(entry['diff'], '  ')}")


@manage_edits.command("decline")
@click.argument("edit", type=click.IntRange(1, 10**18))
def decline_edit(edit: int) -> None:
    """Reject a proposed line. It is not proposed again.

    \b
    autopilot dream decline 7
    """
    voice.decline_proposal(edit)
    print_text(f"Edit {edit} is declined.")


@manage_edits.command("undo")
@click.argument("edit", type=click.IntRange(1, 10**18), required=False)
def undo_edit(edit: int | None) -> None:
    """Revert the edits of the latest dream or `why --apply`, or one edit by its number.

    \b
    autopilot dream undo
    """
    for entry in journal.undo_edits(edit):
        print_text(
            f"Edit {entry['id']} is {entry['state']}:\n{textwrap.indent(entry['diff'], '  ')}"
        )
