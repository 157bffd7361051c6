"""Apply and undo edits, and record them in `dreams/DATE.md`.

`Edit.sections` is stored before any file is written, so `finish_interrupted_edits` can complete an
edit after a crash.
"""

from collections.abc import Sequence
from typing import TypedDict

import peewee as pw

from autopilot.models import ENGINE, OWNER
from autopilot.models.dream import Edit, EditState
from autopilot.models.dream_values import SectionChange
from autopilot.signals.dream import routing_text
from autopilot.signals.dream.routing_text import InvalidEditError
from autopilot.utils import clock, locks, paths
from autopilot.utils.errors import AutopilotError
from autopilot.utils.files import write_atomically
from autopilot.utils.quoting import format_code_block

_LOCK_NAME = "routing"
VOICE_PREFIX = "voice:"  # of `Edit.origin`


class EntryChange(TypedDict):
    workstream: str  # or another target of `routing_text`
    file: str
    old: list[str]
    new: list[str]


class JournalEntry(TypedDict):
    """An edit, as `dream log --json` prints it."""

    id: int
    at: str
    state: EditState
    by: str  # dream, why or voice
    pattern: str
    evidence: list[str]
    changes: list[EntryChange]
    diff: str
    result: str


def is_proposal() -> pw.Expression:
    """Return the condition for edits that await the owner's decision."""
    return (Edit.state == EditState.SUGGESTED) & Edit.origin.startswith(VOICE_PREFIX)


def list_entries(limit: int = 50) -> list[JournalEntry]:
    """Return the edits that were verified or are proposed to the owner, newest first."""
    is_listed = (Edit.state != EditState.SUGGESTED) | is_proposal()
    edits = Edit.filter(is_listed).order_by(Edit.id.desc()).limit(limit)
    return [describe_edit(edit) for edit in edits]


def describe_edit(edit: Edit) -> JournalEntry:
    return JournalEntry(
        id=edit.id,
        at=clock.format_timestamp(edit.at),
        state=edit.state,
        by=edit.origin.partition(":")[0],
        pattern=edit.pattern,
        evidence=list(edit.evidence.values()),
        changes=[
            EntryChange(
                workstream=name,
                file=routing_text.format_target(name),
                old=change.old,
                new=change.new,
            )
            for name, change in edit.lines.items()
        ],
        diff=_format_diff(edit),
        result=edit.result,
    )


def _format_diff(edit: Edit) -> str:
    lines = []
    for name, change in edit.lines.items():
        lines += [
            routing_text.format_target(name),
            *routing_text.format_line_diff(change.old, change.new),
        ]
    return "\n".join(lines)


def refuse_edit(edit: Edit, result: str) -> None:
    append_edit_section(edit, "not applied", result)
    edit.transition(EditState.REFUSED, cause=result, result=result)


def refuse_invalid_edit(edit: Edit, reason: Exception | str) -> None:
    refuse_edit(edit, f"Nothing was changed: {reason}.")


def apply_edit(
    edit: Edit, sections: routing_text.Sections, result: str, *, actor: str = ENGINE
) -> None:
    with locks.acquire_lock(_LOCK_NAME):
        if edit.transition(
            EditState.APPLYING, actor=actor, cause=result, result=result, sections=sections
        ):
            _finish_edit(edit)


def undo_edits(edit_id: int | None = None) -> list[JournalEntry]:
    """Revert edit `edit_id`, or by default every edit of the latest dream or `why --apply`."""
    finish_interrupted_edits()
    with locks.acquire_lock(_LOCK_NAME):
        edits = _select_edits_to_undo(edit_id)
        for edit in edits:
            try:
                sections = _plan_reversal(edit)
                edit.transition(EditState.UNDOING, actor=OWNER, cause="undo", sections=sections)
                _finish_edit(edit)
            except InvalidEditError as error:
                raise AutopilotError(
                    f"cannot undo edit {edit.id}: {error}; `autopilot dream log` shows the old "
                    "lines, which you can restore manually"
                ) from None
    return [describe_edit(edit) for edit in edits]


def _select_edits_to_undo(edit_id: int | None) -> list[Edit]:
    applied = Edit.filter(state=EditState.APPLIED).order_by(Edit.since.desc(), Edit.id.desc())
    if not (latest := (applied.where(Edit.id == edit_id) if edit_id else applied).first()):
        subject = f"edit {edit_id} is not" if edit_id else "no edit is"
        raise AutopilotError(f"{subject} in force; `autopilot dream log` lists them")
    return [latest] if edit_id else list(applied.where(Edit.origin == latest.origin))


def _plan_reversal(edit: Edit) -> routing_text.Sections:
    """Preserve the owner's later changes. Raises if they altered the lines that `edit` added."""
    sections = {}
    for name, section in edit.sections.items():
        current, change = routing_text.read_section(name), edit.lines[name]
        if current == section.after:
            reverted = section.before or ""
        else:
            reverted = routing_text.replace_lines(current, change.new, change.old)
        sections[name] = SectionChange(current, reverted)
    return sections


def finish_interrupted_edits() -> None:
    with locks.acquire_lock(_LOCK_NAME):
        for edit in list(Edit.filter(Edit.state.in_((EditState.APPLYING, EditState.UNDOING)))):
            _finish_edit(edit)


def _finish_edit(edit: Edit) -> None:
    try:
        routing_text.swap_sections(edit.sections)
    except InvalidEditError as error:
        if edit.state == EditState.APPLYING:
            refuse_invalid_edit(edit, error)
        else:  # the undo failed, so `sections` must describe the applied edit again
            sections = {
                name: SectionChange(before=section.after, after=section.before or "")
                for name, section in edit.sections.items()
            }
            edit.transition(EditState.APPLIED, cause=str(error), sections=sections)
        return
    state = EditState.APPLIED if edit.state == EditState.APPLYING else EditState.UNDONE
    result = edit.result if state == EditState.APPLIED else "You reverted this edit."
    append_edit_section(edit, state, result)
    edit.transition(state, cause="the section is written")


def append_edit_section(edit: Edit, outcome: str, result: str) -> None:
    pattern = f"{edit.pattern} ({', '.join(edit.evidence.values())})"
    paragraphs = [pattern, format_code_block(_format_diff(edit)), result]
    if outcome == EditState.APPLIED:
        paragraphs.append(f"`autopilot dream undo {edit.id}` reverts it.")
    append_journal_section(f"Edit {edit.id}: {outcome}", paragraphs)


def append_journal_section(heading: str, paragraphs: Sequence[str]) -> None:
    """Append a section to today's file, unless the file already has `heading`."""
    today = clock.now().astimezone().date()
    path = paths.get_home() / "dreams" / f"{today}.md"
    with locks.acquire_lock("journal"):
        text = path.read_text("utf-8", "replace") if path.exists() else f"# Dream of {today}\n"
        if f"\n## {heading}\n" not in text:
            write_atomically(
                path, "\n\n".join([text.rstrip(), f"## {heading}", *paragraphs]) + "\n"
            )
