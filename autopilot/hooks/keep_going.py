"""Keep-going for any agent: one conversation's state file, and what prompts and turn ends do to it.

Autopilot's sessions use `handle_session_prompt` and `handle_session_stop`; each relayed message
arms keep-going again. The owner's own sessions arm it by command, through `handle_owner_prompt`.
Under `.state/keep-going`, `ID.json` exists only while such a session is armed, and `ID.why` says
why it last stopped. `policy/continuation.py` makes the decision.

An interruption may fire no hook. But a message typed during a turn shares that turn's id, so a
prompt with a new id, before keep-going has let the last turn end, implies an interruption.
"""

import hashlib
import json
import os
import re
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
lazy import subprocess

from autopilot import prompts
from autopilot.policy import continuation
from autopilot.policy.continuation import State, Todo, TodoStatus, Turn, Verdict
from autopilot.utils import locks, paths, string_paths
from autopilot.utils.files import iter_source_files, write_atomically
from autopilot.utils.quoting import format_single_line

type Notes = dict[str, Any]

MAX_GOAL_CHARACTERS = 1000  # repeated on each turn; the arming prompt has the whole goal
_MAX_LISTED_ITEMS = 20
_MAX_HASHED_BYTES = 32 * 2**20  # per turn; further files are compared by size and mtime
_SETTINGS_TIMEOUT_SECONDS = 30
_SESSION_GOAL = "what the issue and the owner's comments ask for. Your last reply is the briefing."
_FLAGS = re.IGNORECASE | re.DOTALL
_OFF = re.compile(r"\s*(/autopilot:off\b.*|(autopilot[ :,]+)?stop|autopilot off)[.!\s]*", _FLAGS)
_KEYWORD = re.compile(r"\s*autopilot[:,]?\s+(?!status\W*$)(\S.*)", _FLAGS)
_COMMAND = re.compile(r"\s*/autopilot:(on|off|status)(?:\s+(.*))?", re.DOTALL)


class AgentTurn:
    """The turn in which a hook fires. An agent with a todo list overrides the two methods."""

    def __init__(
        self, turn_id: object, cwd: str, *, reply: str = "", is_delegating: bool = False
    ) -> None:
        self.turn_id = turn_id
        self.cwd = cwd
        self.reply = reply
        self.is_delegating = is_delegating  # a subagent will prompt the session again

    def read_baseline(self) -> Notes:
        """Return what `read_progress` needs to ignore everything from before the arming."""
        return {}

    def read_progress(
        self, notes: Notes, state: State
    ) -> tuple[tuple[Todo, ...] | None, list[str]]:
        """Return the agent's todo list, if any, and the prompts queued during the turn.

        Changes to `notes` are stored for the next turn.
        """
        return None, []


class Response(NamedTuple):
    """What a hook passes on. After a turn, a non-empty `context` starts another turn."""

    context: str = ""  # for the model
    message: str = ""  # for the user
    rejects_prompt: bool = False  # show `message` and call no model


class KeepGoing:
    """The decision's `state`, and the `notes` needed to observe the next turn."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.state: State | None = None
        self.notes: Notes = {}
        if path.exists():
            stored = json.loads(path.read_bytes())
            self.state, self.notes = _decode_state(stored["state"]), stored["notes"]

    def arm_state(self, turn: AgentTurn, state: State) -> str:
        """Return keep-going's instructions for the model."""
        self.state = state
        self.notes = {"turn": turn.turn_id, "folder": turn.cwd, "since": time.time()}
        self.notes |= turn.read_baseline()
        return prompts.render("keep_going", max_turns=state.max_turns)

    def handle_prompt(self, turn: AgentTurn, prompt: str) -> None:
        """Handle a prompt that does not arm."""
        if not self.state or self.state.verdict:
            return
        if _OFF.fullmatch(prompt):
            self.state = continuation.switch_off(self.state)
        elif turn.turn_id != self.notes["turn"] and not self.notes.get("delegating"):
            self.stop_state(Verdict.INTERRUPTED, "the turn was interrupted")
        self.notes |= {"turn": turn.turn_id, "delegating": False}

    def handle_stop(self, turn: AgentTurn) -> Response:
        if not self.state or self.state.verdict:
            return Response()
        self.notes |= {"turn": turn.turn_id, "delegating": turn.is_delegating}
        if turn.is_delegating:
            return Response()
        todos, queued_prompts = turn.read_progress(self.notes, self.state)
        observation = Turn(
            text=turn.reply,
            todos=todos,
            tree=compute_tree_digest(self.notes["folder"], self.notes["since"]),
            # A command typed during a turn reaches no hook until keep-going lets the turn end.
            switched_off=any(map(_OFF.fullmatch, queued_prompts)),
        )
        self.state = state = continuation.decide_continuation(self.state, observation)
        if state.verdict:
            return Response()
        message = f"Keep-going {continuation.format_progress(state)}"
        return Response(_format_continuation(state), message)

    def handle_failure(self, error: str) -> None:
        if self.state:
            self.state = continuation.decide_continuation(self.state, Turn(failure=error))

    def stop_state(self, verdict: Verdict, reason: str) -> None:
        if self.state:
            self.state = continuation.stop_continuation(self.state, verdict, reason)


@contextmanager
def open_state(path: Path) -> Iterator[KeepGoing]:
    """Load and save `path` under a lock, because a prompt hook can run beside a stop hook."""
    with locks.acquire_lock("keep-going"):
        keep_going = KeepGoing(path)
        yield keep_going
        if keep_going.state:
            stored = {"state": keep_going.state._asdict(), "notes": keep_going.notes}
            write_atomically(path, json.dumps(stored))


def handle_session_prompt(
    session_uid: str,
    turn: AgentTurn,
    prompt: str,
    *,
    is_relayed: bool,
    max_turns: int,
    max_unchanged_turns: int,
) -> Response:
    """`is_relayed` means that Autopilot delivered `prompt`, rather than the owner typing it."""
    with open_state(Path(string_paths.get_keep_going_path(session_uid))) as keep_going:
        context = ""
        if is_relayed:
            state = State(_SESSION_GOAL, max_turns, max_unchanged_turns)
            context = keep_going.arm_state(turn, state)
        else:
            keep_going.handle_prompt(turn, prompt)
        keep_going.notes["relayed"] = is_relayed
    return Response(context)


def handle_session_stop(session_uid: str, turn: AgentTurn) -> tuple[Response, dict[str, str]]:
    """Return the response, and the Stop event's data in case no turn follows.

    The session's state file must exist.
    """
    with open_state(Path(string_paths.get_keep_going_path(session_uid))) as keep_going:
        # A message relayed during a turn armed that turn. No hook fires if it then starts its own.
        if (previous := keep_going.state) and previous.verdict and keep_going.notes["relayed"]:
            state = State(previous.goal, previous.max_turns, previous.max_unchanged_turns)
            keep_going.arm_state(turn, state)
            keep_going.notes["relayed"] = True
        response = keep_going.handle_stop(turn)
    assert keep_going.state
    text, token = continuation.split_token(turn.reply)
    ending = {"text": text, "verdict": keep_going.state.verdict}
    if not token == keep_going.state.verdict == Verdict.DONE:  # else the briefing is sufficient
        ending["why"] = keep_going.state.why
    return response, ending


def get_owner_state_path(conversation_id: str) -> Path:
    return paths.ensure_state_directory("keep-going") / f"{conversation_id}.json"


def load_limits(directory: str) -> dict[str, Any]:
    """Run the CLI, because the settings are YAML, which the standard library cannot parse."""
    command = [sys.executable, "-I", "-m", "autopilot", "config", "keep-going", "--json"]
    result = subprocess.run(
        command, cwd=directory, capture_output=True, text=True, timeout=_SETTINGS_TIMEOUT_SECONDS
    )
    if result.returncode:
        raise SystemExit(f"Keep-going cannot read its settings: {result.stderr.strip()[-300:]}")
    limits: dict[str, Any] = json.loads(result.stdout)
    return limits


def handle_owner_prompt(
    keep_going: KeepGoing,
    turn: AgentTurn,
    prompt: str,
    *,
    is_attended: bool,
    load_limits: Callable[[str], dict[str, Any]] = load_limits,
) -> Response:
    """Handle a prompt in the owner's own session, which may be a command or use the keyword."""
    was_armed = bool(keep_going.state)
    keep_going.handle_prompt(turn, prompt)
    command, goal = match.groups("") if (match := _COMMAND.fullmatch(prompt)) else ("", "")
    if command == "off":
        message = "Keep-going is off." if was_armed else _format_status(keep_going)
        return Response(message=message, rejects_prompt=True)
    if command == "status":
        status = _format_status(keep_going)
        return Response(status, status)
    if command == "on" and not is_attended:
        message = "Keep-going needs an interactive session; use `autopilot add --dir`."
        return Response(message=message, rejects_prompt=True)
    if command == "on":
        return _arm_owner_session(keep_going, turn, goal, load_limits(turn.cwd))
    keyword = is_attended and not _OFF.fullmatch(prompt) and _KEYWORD.fullmatch(prompt)
    if keyword and (limits := load_limits(turn.cwd))["keyword"]:
        return _arm_owner_session(keep_going, turn, keyword[1], limits)
    return Response()


def retire_owner_state(keep_going: KeepGoing) -> str:
    """After a verdict, replace the state file with `ID.why`, and return that explanation."""
    if not (keep_going.state and keep_going.state.verdict):
        return ""
    keep_going.path.with_suffix(".why").write_text(keep_going.state.why, encoding="utf-8")
    keep_going.path.unlink(missing_ok=True)
    return keep_going.state.why


def compute_tree_digest(directory: str, armed_at: float) -> str:
    """Digest the source files in `directory`; those modified since `armed_at` by content.

    It does not run git: hooks run outside the sandbox, and a repository can name programs to run.
    """
    digest, remaining_bytes = hashlib.sha256(), _MAX_HASHED_BYTES
    for path in iter_source_files(directory):
        with suppress(OSError):
            status = os.lstat(path)
            content = f"{status.st_size} {status.st_mtime_ns}".encode()
            is_modified = stat.S_ISREG(status.st_mode) and status.st_mtime >= armed_at - 1
            if is_modified and status.st_size <= remaining_bytes:
                content = Path(path).read_bytes()
                remaining_bytes -= status.st_size
            digest.update(os.fsencode(path) + b"\0" + content)
    return digest.hexdigest()


def _decode_state(fields: dict[str, Any]) -> State:
    state = State(**fields)
    return state._replace(
        todos=tuple((name, TodoStatus(status)) for name, status in state.todos),
        seen=tuple(state.seen),
        blockers=tuple(state.blockers),
        verdict=Verdict(state.verdict),
    )


def _format_continuation(state: State) -> str:
    if state.item:
        open_items = continuation.list_open_items(state.todos)
        items = [name for name in open_items if name not in state.blockers]
        lines = ["Still open:", *(f"- {name}" for name in items[:_MAX_LISTED_ITEMS])]
        if omitted := items[_MAX_LISTED_ITEMS:]:
            lines.append(f"- and {len(omitted)} more")
        lines += [f"Recorded as a blocker, so leave it: {name}" for name in state.blockers]
        step = "\n".join([*lines, f"Go on with this one, and verify it: {state.item}"])
    else:
        step = f"Take the next step, and verify it. The goal: {state.goal}"
    return prompts.render("keep_going_next", step=step)


def _arm_owner_session(
    keep_going: KeepGoing, turn: AgentTurn, goal: str, limits: dict[str, Any]
) -> Response:
    goal = format_single_line(goal, MAX_GOAL_CHARACTERS) or "the task at hand"
    state = State(goal, limits["max_turns"], limits["max_unchanged_turns"])
    progress = continuation.format_progress(state)
    lines = [f"Keep-going is on, {progress}. Type stop, or press Escape, to end it."]
    lines += [f"Ignored: {warning}" for warning in limits["warnings"]]
    return Response(keep_going.arm_state(turn, state), "\n".join(lines))


def _format_status(keep_going: KeepGoing) -> str:
    if (state := keep_going.state) and not state.verdict:
        skipped = f" Skipped: {'; '.join(state.blockers)}." if state.blockers else ""
        progress = continuation.format_progress(state)
        return f"Keep-going is on, {progress}, toward: {state.goal}.{skipped}"
    explanation = state.why if state else ""
    if not state and (path := keep_going.path.with_suffix(".why")).exists():
        explanation = path.read_text(encoding="utf-8")
    return f"Keep-going is off. {explanation}".strip()
