"""The files through which the engine and a session's host process communicate."""

from contextlib import suppress
from pathlib import Path

import msgspec

from autopilot.agents.protocol import Activity
from autopilot.utils import paths
from autopilot.utils.files import write_atomically


class HostPlan(msgspec.Struct, frozen=True):
    """What the host starts."""

    program: str
    workspace: str
    socket_path: str
    instructions: str
    thread_id: str
    opening_prompt: str | None  # None resumes `thread_id`
    hook_commands: list[str]  # each must be loaded and trusted
    permission_profile: str | None  # None if the guard is off
    readable_directory: str
    startup_script: str


class HostStatus(msgspec.Struct, frozen=True):
    socket_path: str
    thread_id: str
    activity: Activity


def get_sessions_directory() -> Path:
    return paths.get_state_directory() / "sessions"


def get_private_home(session_uid: str) -> Path:
    return get_sessions_directory() / session_uid / "codex"


def write_plan(session_uid: str, plan: HostPlan) -> None:
    directory = paths.ensure_session_directory(session_uid)
    (directory / "host-status.json").unlink(missing_ok=True)
    write_atomically(directory / "host-plan.json", msgspec.json.encode(plan).decode())


def read_plan(session_uid: str) -> HostPlan:
    path = paths.ensure_session_directory(session_uid) / "host-plan.json"
    return msgspec.json.decode(path.read_bytes(), type=HostPlan)


def write_status(session_uid: str, status: HostStatus) -> None:
    path = paths.ensure_session_directory(session_uid) / "host-status.json"
    write_atomically(path, msgspec.json.encode(status).decode())


def read_status(session_uid: str) -> HostStatus | None:
    """Return None until the host has verified the guard and opened the thread."""
    path = get_sessions_directory() / session_uid / "host-status.json"
    with suppress(FileNotFoundError):
        return msgspec.json.decode(path.read_bytes(), type=HostStatus)
    return None
