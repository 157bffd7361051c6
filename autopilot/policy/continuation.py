"""Keep-going's decision at the end of a turn: whether to run another turn, and if not, why.

Hooks import this on every armed turn, so it uses named tuples: importing `dataclasses` takes longer
than the decision.
"""

import hashlib
import re
import unicodedata
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from autopilot.utils.quoting import format_single_line

MAX_TURNS = 200
MAX_TRIES = 3
MAX_TODO_ITEMS = 500
_TOKEN = re.compile(r"[`*_~]{0,9}<autopilot-(done|blocked)>\W{0,20}_{0,3}\Z", re.IGNORECASE)
_CHECKBOX = re.compile(r"\s*(?:[-*+]|\d+[.)])\s+\[([ xX])\]\s+(\S.*)")


class Verdict(StrEnum):
    """Why keep-going stopped. `NONE` is falsy, and means that it is still active."""

    NONE = ""
    DONE = "done"
    BLOCKED = "blocked"
    FAILED = "failed"
    NO_PROGRESS = "no progress"
    TURN_CAP = "turn cap"
    SWITCHED_OFF = "switched off"
    INTERRUPTED = "interrupted"
    LEFT = "left"


class TodoStatus(StrEnum):
    OPEN = "open"
    ACTIVE = "active"
    DONE = "done"


type Todo = tuple[str, TodoStatus]


class State(NamedTuple):
    """Keep-going from one arming to its verdict. The field names are stored as JSON keys."""

    goal: str = ""
    max_turns: int = 20
    max_unchanged_turns: int = 3
    turns: int = 0  # the number that keep-going started
    todos: tuple[Todo, ...] = ()
    seen: tuple[str, ...] = ()  # for each turn, a digest of its reply, todos and files
    item: str = ""  # the todo that the last continuation prompt asked for
    tries: int = 0  # consecutive turns on `item` that finished no todo
    blockers: tuple[str, ...] = ()  # todos that were skipped after `MAX_TRIES`
    verdict: Verdict = Verdict.NONE
    why: str = ""  # the verdict as a sentence for the owner


class Turn(NamedTuple):
    text: str = ""
    todos: tuple[Todo, ...] | None = None  # the agent's own todo list, if it uses one
    tree: str = ""  # a digest of the working tree
    failure: str = ""
    switched_off: bool = False


def decide_continuation(state: State, turn: Turn) -> State:
    """Return the next state. Without a verdict in it, the caller starts another turn."""
    if turn.switched_off:
        return switch_off(state)
    if turn.failure:
        reason = f"the turn failed: {format_single_line(turn.failure, 200)}"
        return stop_continuation(state, Verdict.FAILED, reason)
    text, token = split_token(turn.text)
    state = _record_turn(state, turn, text)
    if token == Verdict.BLOCKED:
        return stop_continuation(state, Verdict.BLOCKED, "the agent needs your input")
    if token == Verdict.DONE:
        return _finish_continuation(state, "the agent says that the goal is met")
    if state.todos and not list_open_items(state.todos):
        return _finish_continuation(state, "every item on the list is done")
    if state.seen.count(state.seen[-1]) >= state.max_unchanged_turns:
        evidence = f"{state.max_unchanged_turns} turns left the same reply, list and files"
        return stop_continuation(state, Verdict.NO_PROGRESS, f"there is no progress: {evidence}")
    state = _select_item(state)
    if state.todos and not state.item:
        return _finish_continuation(state, "nothing is left to try")
    if state.turns >= min(state.max_turns, MAX_TURNS):
        reason = f"it reached its cap of {state.turns} turns"
        return stop_continuation(state, Verdict.TURN_CAP, reason)
    return state._replace(turns=state.turns + 1)


def stop_continuation(state: State, verdict: Verdict, reason: str) -> State:
    explanation = f"Keep-going stopped: {reason}."
    if state.blockers:
        explanation += f" Skipped after {MAX_TRIES} tries: {'; '.join(state.blockers)}."
    return state._replace(verdict=verdict, why=explanation)


def switch_off(state: State) -> State:
    return stop_continuation(state, Verdict.SWITCHED_OFF, "you switched it off")


def format_progress(state: State) -> str:
    return f"{state.turns}/{state.max_turns}"


def split_token(text: str) -> tuple[str, Verdict]:
    """Return `text` without its final `<autopilot-…>` token, and `DONE`, `BLOCKED` or `NONE`."""
    text = text.strip()
    if match := _TOKEN.search(text, text.rfind("\n") + 1):
        is_done = match[1].lower() == Verdict.DONE
        return text[: match.start()].rstrip(), Verdict.DONE if is_done else Verdict.BLOCKED
    return text, Verdict.NONE


def create_todo(name: str, status: TodoStatus) -> Todo:
    return format_single_line(name, 200) or "(unnamed)", status


def parse_todo(name: str, status: str) -> Todo:
    """`status` is the value in an agent's todo tool."""
    if status in ("completed", "cancelled", "deleted"):
        return create_todo(name, TodoStatus.DONE)
    return create_todo(name, TodoStatus.ACTIVE if status == "in_progress" else TodoStatus.OPEN)


def list_open_items(todos: Sequence[Todo]) -> list[str]:
    return [name for name, status in todos if status != TodoStatus.DONE]


def _finish_continuation(state: State, reason: str) -> State:
    return stop_continuation(state, Verdict.BLOCKED if state.blockers else Verdict.DONE, reason)


def _record_turn(state: State, turn: Turn, text: str) -> State:
    todos = _merge_checklist(state.todos, text) if turn.todos is None else turn.todos
    open_items = list_open_items(todos)
    has_finished_item = any(name not in open_items for name in list_open_items(state.todos))
    reply = " ".join(unicodedata.normalize("NFKC", text).lower().split())
    plain_todos = tuple((name, str(status)) for name, status in todos)  # the digest is over `repr`
    digest = hashlib.sha256(ascii((reply, plain_todos, turn.tree)).encode()).hexdigest()[:16]
    return state._replace(
        todos=todos,
        seen=(*state.seen, digest),
        tries=0 if has_finished_item else state.tries,
        blockers=tuple(name for name in state.blockers if name in open_items),
    )


def _select_item(state: State) -> State:
    """Select the next todo, active ones first, and skip the current one after `MAX_TRIES`."""
    if state.tries >= MAX_TRIES:
        state = state._replace(blockers=(*state.blockers, state.item))
    active_first = sorted(state.todos, key=lambda todo: todo[1] != TodoStatus.ACTIVE)
    item = next((name for name in list_open_items(active_first) if name not in state.blockers), "")
    tries = state.tries + 1 if item == state.item else 1
    return state._replace(item=item, tries=tries if item else 0)


def _merge_checklist(todos: tuple[Todo, ...], reply: str) -> tuple[Todo, ...]:
    """A checklist in `reply` with only known items updates `todos`. Any other replaces them."""
    checklist = _parse_checklist(reply)
    if dict(checklist).keys() <= dict(todos).keys():
        return tuple((dict(todos) | dict(checklist)).items())
    return checklist


def _parse_checklist(text: str) -> tuple[Todo, ...]:
    """Checkboxes in a code block are skipped: they belong to a quoted document."""
    todos, is_in_code_block = [], False
    for line in text.splitlines():
        if line.lstrip().startswith(("```", "~~~")):
            is_in_code_block = not is_in_code_block
        elif not is_in_code_block and (match := _CHECKBOX.match(line)):
            status = TodoStatus.OPEN if match[1] == " " else TodoStatus.DONE
            todos.append(create_todo(match[2].strip("~* "), status))
    return tuple(todos[:MAX_TODO_ITEMS])
