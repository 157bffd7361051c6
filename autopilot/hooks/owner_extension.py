"""Keep-going in the owner's own sessions, for agents whose adapter is a JavaScript extension.

The adapter reports an `ExtensionEvent`. In the reply, `context` is text for the model, `message`
is a notification, and `progress` is `N/max`, or empty if keep-going is off.
"""

from collections.abc import Callable
from enum import StrEnum, auto
from typing import Any, override

from autopilot.hooks import keep_going
from autopilot.hooks.keep_going import AgentTurn, KeepGoing, Notes, Response
from autopilot.policy import continuation
from autopilot.policy.continuation import MAX_TODO_ITEMS, State, Todo, TodoStatus, Verdict

type Payload = dict[str, Any]
type LimitsLoader = Callable[[str], dict[str, Any]]

_USAGE = "Usage: /autopilot on GOAL, /autopilot status or /autopilot off."
_LEFT_REASON = "the conversation was replaced, reloaded or closed"


class ExtensionEvent(StrEnum):
    COMMAND = auto()  # `text` is what follows `/autopilot`
    PROMPT = auto()
    STOP = auto()  # `text` is the model's reply
    FAILURE = auto()
    ABORT = auto()
    LEAVE = auto()


class ExtensionTurn(AgentTurn):
    """It has no turn id, because an extension reports an interruption explicitly."""

    def __init__(self, payload: Payload) -> None:
        super().__init__(None, payload["cwd"], reply=payload["text"])
        self.todos = [
            continuation.parse_todo(item["content"], item["status"])
            for item in payload.get("todos", ())[:MAX_TODO_ITEMS]
        ]

    @override
    def read_baseline(self) -> Notes:
        return {"old_todos": [name for name, status in self.todos if status is TodoStatus.DONE]}

    @override
    def read_progress(
        self, notes: Notes, state: State
    ) -> tuple[tuple[Todo, ...] | None, list[str]]:
        """Items that were done before the arming must not end the run, unless reopened."""
        open_names = set(continuation.list_open_items(self.todos))
        notes["old_todos"] = [name for name in notes["old_todos"] if name not in open_names]
        todos = tuple(todo for todo in self.todos if todo[0] not in notes["old_todos"])
        return todos or None, []


def handle_event(payload: Payload, load_limits: LimitsLoader = keep_going.load_limits) -> Payload:
    path = keep_going.get_owner_state_path(payload["session_id"])
    with keep_going.open_state(path) as conversation:
        if not payload["is_armed"]:  # the process that armed it was killed
            conversation.stop_state(Verdict.LEFT, _LEFT_REASON)
        response = _dispatch_event(conversation, payload, load_limits)
    explanation = keep_going.retire_owner_state(conversation)
    state = conversation.state
    return {
        "context": response.context,
        "message": explanation or response.message,
        "progress": continuation.format_progress(state) if state and not state.verdict else "",
    }


def _dispatch_event(
    conversation: KeepGoing, payload: Payload, load_limits: LimitsLoader
) -> Response:
    turn, text = ExtensionTurn(payload), payload["text"]
    match ExtensionEvent(payload["event"]):
        case ExtensionEvent.COMMAND:
            return _run_command(conversation, turn, text, load_limits)
        case ExtensionEvent.PROMPT:
            return keep_going.handle_owner_prompt(
                conversation, turn, text, is_attended=True, load_limits=load_limits
            )
        case ExtensionEvent.STOP:
            return conversation.handle_stop(turn)
        case ExtensionEvent.FAILURE:
            conversation.handle_failure(text or "no reason given")
        case ExtensionEvent.ABORT:
            conversation.stop_state(Verdict.INTERRUPTED, "the turn was interrupted")
        case ExtensionEvent.LEAVE:
            conversation.stop_state(Verdict.LEFT, _LEFT_REASON)
    return Response()


def _run_command(
    conversation: KeepGoing, turn: ExtensionTurn, text: str, load_limits: LimitsLoader
) -> Response:
    """Only `on` returns a `context`, which is the whole prompt of the first turn."""
    words = text.split(maxsplit=1) or ["status"]
    name, goal = words[0].lower(), "".join(words[1:])
    if name not in ("on", "off", "status"):
        return Response(message=_USAGE)
    response = keep_going.handle_owner_prompt(
        conversation, turn, f"/autopilot:{name} {goal}", is_attended=True, load_limits=load_limits
    )
    if name != "on":
        return Response(message=response.message)
    prompt = goal.strip() or "Continue the task at hand."
    return Response(f"{prompt}\n\n{response.context}", response.message)
