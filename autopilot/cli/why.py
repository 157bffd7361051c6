import sys
import textwrap
from dataclasses import asdict

import click

from autopilot.cli.output import (
    format_local_timestamp,
    json_option,
    print_json,
    print_table,
    print_text,
)
from autopilot.models import Decision
from autopilot.models.decision_enums import DecisionAction
from autopilot.signals.dream import explanations
from autopilot.signals.dream.explanations import Explanation, ItemExplanation, ItemSummary
from autopilot.utils.errors import AutopilotError
from autopilot.utils.text import replace_surrogates
lazy from autopilot.models.dream import EditState
lazy from autopilot.signals.dream import quick_fix
lazy from autopilot.signals.dream.corrections import correct_decision
lazy from autopilot.signals.dream.journal import JournalEntry, describe_edit

_ACTION_LABELS = {
    DecisionAction.FILE: "filed",
    DecisionAction.APPEND: "added to its issue",
    DecisionAction.DROP: "dropped",
    None: "pending",
}


@click.command("why")
@click.argument("words", metavar="KEY|TEXT", nargs=-1, required=True)
@click.option("--file", "should_file", is_flag=True, help="File this dropped item.")
@click.option("--drop", is_flag=True, help="Mark the item as dropped, and cancel its issue.")
@click.option("--workstream", help="Correct the item's workstream.")
@click.option("--priority", type=click.IntRange(1, 4), help="Correct the item's priority.")
@click.option("--apply", is_flag=True, help="Replay the fix, and apply it if it breaks nothing.")
@click.option("--no-fix", is_flag=True, help="Do not request a fix from the model.")
@json_option
def explain_item(
    words: tuple[str, ...],
    should_file: bool,
    drop: bool,
    workstream: str | None,
    priority: int | None,
    apply: bool,
    no_fix: bool,
    as_json: bool,
) -> None:
    """Explain why an item was filed or dropped, and fix the Routing.

    TEXT searches every item that a signal read. For an item that you have corrected, the model
    proposes a one-line fix. On a dropped item, --apply also files it.

    \b
    autopilot why L1 --workstream customers --apply
    autopilot why renewal quote
    autopilot why item:42 --file
    """
    should_file = bool(should_file or workstream or priority)
    if (drop and should_file) or (apply and no_fix):
        raise click.UsageError("these options contradict each other; leave one out")
    is_correcting = should_file or drop or apply
    text = replace_surrogates(" ".join(words))
    issue, decision = explanations.find_subject(text)
    if not issue and not decision:
        matches = explanations.search_decisions(text)
        if not is_correcting:
            _print_matches(matches, as_json)
            return
        issue, decision = explanations.find_subject(_select_match(matches, text, prefer_filed=drop))
    if is_correcting and not decision:
        raise AutopilotError(f"no signal filed {text}; `autopilot move` changes it")
    if apply and not drop and not issue and decision and decision.action == DecisionAction.DROP:
        should_file = True
    if decision and (should_file or drop):
        issue = correct_decision(
            decision,
            action=DecisionAction.DROP if drop else DecisionAction.FILE,
            workstream=workstream,
            priority=priority,
            cause="autopilot why",
        )
        decision = decision.reload_row()
    explanation, fix = explanations.explain_decision(issue, decision), None
    if not as_json:
        _print_explanation(explanation)
    if decision and explanation.correction and not no_fix:
        fix = _run_quick_fix(decision, explanation.correction, apply)
    elif apply:
        raise AutopilotError("nothing is corrected; add --workstream, --priority or --drop")
    if as_json:
        print_json(_serialize_explanation(explanation) | {"fix": fix})
    elif fix and explanation.item:
        _print_fix(fix, explanation.key or explanation.item.summary.item)
    if apply and fix and fix["state"] != EditState.APPLIED:
        sys.exit(1)


def _select_match(matches: list[ItemSummary], text: str, *, prefer_filed: bool) -> str:
    """Return the name of the only match, among the filed or dropped ones if there are any."""
    candidates = [
        match
        for match in matches
        if (match.action != DecisionAction.DROP or bool(match.key)) == prefer_filed
    ] or matches
    if len(candidates) == 1:
        return candidates[0].item
    if not candidates:
        raise AutopilotError(f"no item matches {text!r}; try fewer words")
    names = ", ".join(candidate.item for candidate in candidates)
    raise AutopilotError(f"several items match {text!r}; name one of {names}")


def _run_quick_fix(decision: Decision, correction: str, apply: bool) -> JournalEntry | None:
    try:
        edit = quick_fix.suggest_fix(decision, correction)
    except AutopilotError as error:
        if apply:
            raise
        click.echo(f"No fix is proposed: {error}", err=True)
        return None
    if apply:
        quick_fix.apply_fix(edit)
    return describe_edit(edit)


def _serialize_summary(summary: ItemSummary) -> dict[str, object]:
    """The JSON key of `sender` is `from`, which is a Python keyword."""
    fields = summary._asdict().items()
    return {"from" if name == "sender" else name: value for name, value in fields}


def _serialize_explanation(explanation: Explanation) -> dict[str, object]:
    fields = explanation._asdict()
    if item := explanation.item:
        fields |= _serialize_summary(item.summary) | {"key": explanation.key}
        fields |= {"text": item.text, "routing": item.routing, "wanted": asdict(item.expected)}
    return fields


def _print_matches(matches: list[ItemSummary], as_json: bool) -> None:
    if as_json:
        print_json([_serialize_summary(match) for match in matches])
        return
    if not matches:
        print_text(
            "No issue has that key, and no signal saw an item with all those words. Try fewer."
        )
        return
    for match in matches:
        outcome = " ".join(filter(None, [_ACTION_LABELS[match.action], match.key]))
        timestamp = format_local_timestamp(match.at)
        print_text(f"{match.item}  {timestamp}  {match.signal}  {match.sender}")
        print_text(textwrap.indent(f"{match.subject}\n{outcome}: {match.reason}", "    "))
    print_text("\n`autopilot why item:N` explains one, and --file files it.")


def _print_explanation(explanation: Explanation) -> None:
    if explanation.key:
        print_text(f"{explanation.key}  {explanation.title}  ({explanation.status})")
    if explanation.item:
        _print_item(explanation.item)
    elif created := explanation.created:
        print_text(f"No signal filed it. It was made by {created.actor}: {created.cause}.")
    if explanation.changes:
        print_text("\nWhat you changed:")
        print_table(
            ("at", "what", "from", "to", "cause"),
            (
                (format_local_timestamp(row.at), row.kind, row.from_state, row.to_state, row.cause)
                for row in explanation.changes
            ),
        )
    if explanation.correction:
        print_text(f"\nCorrected: {explanation.correction}.")
    elif explanation.item:
        options = "--workstream, --priority or --drop" if explanation.key else "--file"
        print_text(f"\nIf that was wrong, correct it with {options}.")


def _print_item(item: ItemExplanation) -> None:
    summary = item.summary
    decision_parts = [
        _ACTION_LABELS[summary.action],
        f"in {summary.workstream}" if summary.workstream else "",
        f"with priority {summary.priority}" if summary.priority else "",
    ]
    fields = {
        "item": f"{summary.item}, seen by {summary.signal} at {format_local_timestamp(summary.at)}",
        "from": summary.sender,
        "subject": summary.subject,
        "url": summary.url,
        "text": " ".join(item.text.split()),
        "decision": " ".join(filter(None, decision_parts)),
        "reason": summary.reason,
    }
    for name, value in fields.items():
        if value:
            print_text(f"  {name:<10}{value}")
    workstreams = (summary.workstream, item.expected.workstream)
    relevant_routing = {name: text for name, text in item.routing.items() if name in workstreams}
    for name, text in (relevant_routing or item.routing).items():
        print_text(f"\nThe Routing of {name} at the time:\n{textwrap.indent(text, '  ')}")


def _print_fix(fix: JournalEntry, key: str) -> None:
    print_text(f"\nFix: {fix['pattern']}\n{textwrap.indent(fix['diff'], '  ')}")
    if fix["state"] == EditState.SUGGESTED:
        print_text(f"`autopilot why {key} --apply` replays it, and applies it if nothing breaks.")
    elif fix["state"] == EditState.APPLIED:
        print_text(f"{fix['result']} It is applied; `autopilot dream undo {fix['id']}` reverts it.")
    else:
        print_text(fix["result"])
