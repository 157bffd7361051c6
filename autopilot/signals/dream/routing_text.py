"""Edit and write sections of the home's files, preserving every other byte.

A target is a workstream's name for its Routing, that name with `WORK_SUFFIX`, or `INSTRUCTIONS`.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from autopilot.models.dream_values import SectionChange
from autopilot.settings import markdown, store
from autopilot.settings.fields import InvalidValueError
from autopilot.settings.workstreams import parse_workstream, workstreams
from autopilot.utils import paths
from autopilot.utils.files import write_atomically

INSTRUCTIONS, WORK_SUFFIX = "instructions.md", "#Work"
MAX_LINES = 40
MAX_LINE_CHARACTERS = 500
_URGENT_LINE = re.compile(r"\W*urgent\W*:", re.IGNORECASE)
# A heading, a heading's underline or a fence would move the section's end.
_STRUCTURAL_LINE = re.compile(r"\s*(#(\s|#|$)|```|~~~|(-+|=+)\s*$|<!--)")


class InvalidEditError(ValueError):
    """The edit cannot be applied. The message gives the reason."""


def replace_lines(routing: str, old: Sequence[str], new: Sequence[str]) -> str:
    """Remove `old`, and insert `new` at its first line, or above `Urgent:` if `old` is empty."""
    lines = routing.split("\n") if routing else []
    old_indexes = []
    for line in old:
        matches = [index for index, text in enumerate(lines) if text.split() == line.split()]
        if not (unused_matches := [index for index in matches if index not in old_indexes]):
            raise InvalidEditError(f"the section has no line {line!r}")
        old_indexes.append(unused_matches[0])
    insert_index = min(old_indexes, default=_find_insert_index(lines))
    tail = [
        line
        for index, line in enumerate(lines)
        if index >= insert_index and index not in old_indexes
    ]
    return "\n".join([*lines[:insert_index], *new, *tail]).strip()


def _find_insert_index(lines: list[str]) -> int:
    insert_index = next(
        (index for index, line in enumerate(lines) if _URGENT_LINE.match(line)), len(lines)
    )
    while insert_index and not lines[insert_index - 1].strip():
        insert_index -= 1
    return insert_index


def check_plain_lines(lines: Sequence[str]) -> None:
    for line in lines:
        if _STRUCTURAL_LINE.match(line) or not line.replace("\t", " ").isprintable():
            raise InvalidEditError(f"{line!r} is not a plain line of Routing")
        if len(line) > MAX_LINE_CHARACTERS:
            raise InvalidEditError(f"a line is over the limit of {MAX_LINE_CHARACTERS} characters")


def apply_bounded_edit(routing: str, old: Sequence[str], new: Sequence[str]) -> str:
    """Call `replace_lines`, enforcing the limits on an edit from the model."""
    check_plain_lines(new)
    if any(map(_STRUCTURAL_LINE.match, old)):
        raise InvalidEditError("it removes a heading or a fence")
    edited = replace_lines(routing, old, new)
    if _count_lines(edited) > max(MAX_LINES, _count_lines(routing)):
        raise InvalidEditError(f"the Routing would be over {MAX_LINES} lines")
    if any(map(_URGENT_LINE.match, old)) and not any(map(_URGENT_LINE.match, edited.split("\n"))):
        raise InvalidEditError("it removes the Urgent: line")
    return edited


def format_line_diff(old: Sequence[str], new: Sequence[str]) -> list[str]:
    return [f"- {line}" for line in old] + [f"+ {line}" for line in new]


def _count_lines(routing: str) -> int:
    return sum(bool(line.strip()) for line in routing.split("\n"))


type Sections = Mapping[str, SectionChange]  # by target


def format_target(target: str) -> str:
    if target == INSTRUCTIONS:
        return target
    name, title = _split_target(target)
    return f"workstreams/{name}.md" + (", Work" if title == "Work" else "")


def read_section(target: str) -> str:
    """Read the file itself, bypassing the cache of its last valid version."""
    path, (name, title) = _require_path(target), _split_target(target)
    try:
        if target == INSTRUCTIONS:
            return store.read_text(path).strip() if path.exists() else ""
        text = store.read_text(path)
        workstream = parse_workstream(name, text)
    except InvalidValueError as error:
        raise InvalidEditError(store.format_problem(path, error)) from None
    if title == "Work":
        return workstream.work
    if not markdown.find_section(text, title):
        raise InvalidEditError(f"workstreams/{path.name} has no ## Routing section")
    return workstream.routing


def swap_sections(sections: Sections) -> None:
    """Write all of `sections` or none. Safe to repeat after a crash."""
    try:
        for name, section in sections.items():
            if read_section(name) not in (section.before, section.after):
                raise create_conflict_error(name)
    except InvalidEditError:
        _roll_back_sections(sections)
        raise
    for name, section in sections.items():
        _write_section(name, section.after)


def create_conflict_error(target: str) -> InvalidEditError:
    name, title = _split_target(target)
    subject = target if target == INSTRUCTIONS else f"the {title} of {name}"
    return InvalidEditError(f"you have edited {subject} meanwhile")


def _roll_back_sections(sections: Sections) -> None:
    for target, section in sections.items():
        with suppress(InvalidEditError):
            if read_section(target) == section.after:
                _write_section(target, section.before or "")


def _split_target(target: str) -> tuple[str, str]:
    """Return the workstream's name and the section's title."""
    return target.removesuffix(WORK_SUFFIX), "Work" if target.endswith(WORK_SUFFIX) else "Routing"


def _require_path(target: str) -> Path:
    if target == INSTRUCTIONS:
        return paths.get_home() / INSTRUCTIONS
    if not (path := workstreams.find_path(name := _split_target(target)[0])):
        raise InvalidEditError(f"there is no workstream {name}")
    return path


def _write_section(target: str, body: str) -> None:
    path, title = _require_path(target), _split_target(target)[1]
    text = path.read_bytes().decode() if path.exists() else ""
    newline = "\r\n" if "\r\n" in text else "\n"
    if target == INSTRUCTIONS:
        write_atomically(path, f"{body}\n".replace("\n", newline))
        return
    if not markdown.find_section(text, title):
        text += f"{newline}## {title}{newline}"
    write_atomically(path, markdown.replace_section(text, title, body))
