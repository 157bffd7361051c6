"""The `issue.options` column. It is a separate module because importing msgspec is slow."""

import msgspec


class IssueOptions(msgspec.Struct, frozen=True, omit_defaults=True):
    """Per-issue settings. A value of None defers to the workstream or to `autopilot.yaml`."""

    agent: str | None = None
    guard: bool | None = None
    guard_follows_settings: bool = False  # `guard` tracks `skip_permissions` in autopilot.yaml
    keep_going: bool | None = None
    max_turns: int | None = None
    flags: tuple[str, ...] = ()  # additional arguments for the agent's program
    context_files: tuple[str, ...] = ()  # files whose text precedes a task's prompt
    instructions: str = ""  # additional prompt text from the engine

    project: str | None = None  # the directory whose `.autopilot` defines the task
    project_asks: tuple[str, ...] = ()  # permissions that the task requests beyond `project`

    repo: str | None = None  # work in a worktree of this repository,
    branch: str | None = None  # on this local branch,
    start: str | None = None  # starting at this remote branch

    routing_tries: int = 0
