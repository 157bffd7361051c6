"""Keep-going in Claude Code: its hook events and replies, its todo lists and its transcript."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, override

from autopilot.hooks import keep_going
from autopilot.hooks.keep_going import AgentTurn, KeepGoing, Notes, Response
from autopilot.policy.continuation import (
    MAX_TODO_ITEMS,
    State,
    Todo,
    TodoStatus,
    Verdict,
    parse_todo,
)
from autopilot.utils.quoting import find_markers

type Payload = dict[str, Any]


class ClaudeTurn(AgentTurn):
    def __init__(self, payload: Payload, is_delegating: bool = False) -> None:
        super().__init__(
            payload.get("prompt_id"),
            payload["cwd"],
            reply=payload.get("last_assistant_message") or "",
            is_delegating=is_delegating,
        )
        self.conversation_id = payload["session_id"]
        self.transcript = Path(payload["transcript_path"])

    @override
    def read_baseline(self) -> Notes:
        tasks = _read_tasks(self.conversation_id)
        return {
            "offset": self.transcript.stat().st_size if self.transcript.exists() else 0,
            "old_todos": [key for key, (_, status) in tasks.items() if status is TodoStatus.DONE],
        }

    @override
    def read_progress(
        self, notes: Notes, state: State
    ) -> tuple[tuple[Todo, ...] | None, list[str]]:
        """`notes["list"]` records which tool keeps the list: TaskCreate or TodoWrite."""
        notes["offset"], queued_prompts, written = read_transcript(self.transcript, notes["offset"])
        tasks = _read_tasks(self.conversation_id)
        todos = tuple(todo for key, todo in tasks.items() if key not in notes["old_todos"]) or None
        if todos:
            notes["list"] = "tasks"
        elif written:
            notes["list"], todos = "written", written
        elif notes.get("list") == "tasks":  # Claude Code clears a list once it is finished
            todos = tuple((name, TodoStatus.DONE) for name, _ in state.todos)
        elif notes.get("list") == "written":
            todos = state.todos
        return todos, queued_prompts


def handle_session_prompt(
    payload: Payload, session_uid: str, max_turns: str, max_unchanged_turns: str
) -> Payload | None:
    """UserPromptSubmit in one of Autopilot's sessions."""
    prompt = payload["prompt"]
    response = keep_going.handle_session_prompt(
        session_uid,
        ClaudeTurn(payload),
        prompt,
        # A subagent's report also arrives as a prompt, and may quote a marker.
        is_relayed=bool(find_markers(prompt)) and not prompt.startswith("<task-notification>"),
        max_turns=int(max_turns),
        max_unchanged_turns=int(max_unchanged_turns),
    )
    return _build_reply("UserPromptSubmit", response)


def handle_session_stop(
    payload: Payload, session_uid: str, is_delegating: bool
) -> tuple[Payload | None, Payload]:
    """Return the reply that continues the turn, if any, and the Stop event's data."""
    turn = ClaudeTurn(payload, is_delegating)
    response, ending = keep_going.handle_session_stop(session_uid, turn)
    return _build_reply("Stop", response), ending


def handle_owner_event(payload: Payload, is_delegating: bool) -> Payload | None:
    """Any of the plugin's hooks, in the owner's own session.

    Claude Code shows no output of StopFailure or SessionEnd, so their message waits in `PID.notice`
    for the next hook of that process.
    """
    event = payload["hook_event_name"]
    path = keep_going.get_owner_state_path(payload["session_id"])
    with keep_going.open_state(path) as conversation:
        response = _dispatch_event(conversation, payload, is_delegating)
    notice_path = path.with_name(f"{os.environ.get('CLAUDE_PID')}.notice")
    notices = [notice_path.read_text(encoding="utf-8")] if notice_path.exists() else []
    notice_path.unlink(missing_ok=True)
    if explanation := keep_going.retire_owner_state(conversation):
        notices.append(explanation)
    if event in ("StopFailure", "SessionEnd"):
        is_process_alive = payload.get("reason", "clear") in ("clear", "resume")
        if notices and is_process_alive:
            notice_path.write_text(notices[-1], encoding="utf-8")
        return None
    if not response.rejects_prompt:
        response = response._replace(message=" ".join([*notices, response.message]).strip())
    return _build_reply(event, response)


def read_transcript(path: Path, offset: int) -> tuple[int, list[str], tuple[Todo, ...]]:
    """Return the new offset, the prompts queued since `offset`, and TodoWrite's last list."""
    queued_prompts: list[str] = []
    todos: tuple[Todo, ...] = ()
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(offset)
        for line in file:
            if not line.endswith(b"\n"):
                break
            offset += len(line)
            # The line may be truncated, or have another format.
            with suppress(ValueError, LookupError, TypeError, AttributeError):
                if b'"enqueue"' in line and (entry := json.loads(line))["operation"] == "enqueue":
                    queued_prompts.append(str(entry["content"]))
                elif b'"TodoWrite"' in line:
                    todos = _parse_todo_write(json.loads(line)) or todos
    return offset, queued_prompts, todos


def _dispatch_event(conversation: KeepGoing, payload: Payload, is_delegating: bool) -> Response:
    event = payload["hook_event_name"]
    if event == "UserPromptSubmit":
        return keep_going.handle_owner_prompt(
            conversation, ClaudeTurn(payload), payload["prompt"], is_attended=_is_attended()
        )
    if event == "Stop" and _is_attended():
        return conversation.handle_stop(ClaudeTurn(payload, is_delegating))
    if event == "StopFailure":
        error = payload.get("last_assistant_message") or payload.get("error") or "no reason given"
        conversation.handle_failure(error)
    elif payload.get("source") != "compact":
        reason = "the conversation was cleared, resumed, forked or closed"
        conversation.stop_state(Verdict.LEFT, reason)
    return Response()


def _build_reply(event: str, response: Response) -> Payload | None:
    if response.rejects_prompt:
        return {"decision": "block", "reason": response.message}
    reply: Payload = {}
    if context := response.context:
        reply["hookSpecificOutput"] = {"hookEventName": event, "additionalContext": context}
    if response.message:
        reply["systemMessage"] = response.message
    return reply or None


def _is_attended() -> bool:
    is_headless = os.environ.get("CLAUDE_CODE_ENTRYPOINT", "").startswith("sdk")
    return os.environ.get("CLAUDE_CODE_SESSION_ATTENDED", "0" if is_headless else "1") == "1"


def _read_tasks(conversation_id: str) -> dict[str, Todo]:
    """Return the list that TaskCreate keeps, by task id."""
    config_directory = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    list_id = os.environ.get("CLAUDE_CODE_TASK_LIST_ID", conversation_id)
    files = (config_directory / "tasks" / list_id).glob("*.json")
    tasks = {}
    for file in sorted(files, key=lambda file: file.stem.zfill(9))[-MAX_TODO_ITEMS:]:
        with suppress(OSError, ValueError, KeyError):  # the file is being written or deleted
            task = json.loads(file.read_bytes())
            tasks[file.stem] = parse_todo(task["subject"], task["status"])
    return tasks


def _parse_todo_write(entry: Payload) -> tuple[Todo, ...]:
    calls = [block for block in entry["message"]["content"] if block.get("name") == "TodoWrite"]
    items = calls[-1]["input"]["todos"] if calls and not entry.get("isSidechain") else []
    return tuple(parse_todo(item["content"], item["status"]) for item in items[:MAX_TODO_ITEMS])
