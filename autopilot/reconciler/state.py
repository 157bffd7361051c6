"""The planner's input (`ObservedState`) and output (`Action`)."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from autopilot.models.hold import HoldState
from autopilot.models.issue import IssueKind, IssueStatus
from autopilot.models.session import SessionState, WorkspaceState
from autopilot.models.watcher import WatcherState


class Verb(StrEnum):
    """The values appear in the log and in the output of `reconcile`."""

    CLAIM = "claim"
    PREPARE = "prepare"
    LAUNCH = "launch"
    DELIVER = "deliver"
    NUDGE = "nudge"
    LINK = "link"
    SETTLE = "settle"
    FINISH = "finish"
    FAIL = "fail"
    PARK = "park"
    RELAUNCH = "relaunch"
    HOLD = "hold"
    DIED = "died"
    ABORT = "abort"
    HANG = "hang"
    KILL = "kill"
    CLOSE = "close"
    LEAVE = "leave"
    CLEAN = "clean"
    WATCH = "watch"
    UNWATCH = "unwatch"


class Action(NamedTuple):
    action: Verb
    key: str
    reason: str
    issue_id: int | None = None
    pane: str | None = None


class WindowState(StrEnum):
    LIVE = "live"
    EXITED = "exited"
    GONE = "gone"  # there is no window, or a signal ended its process


class TurnResult(StrEnum):
    STOP = "stop"
    FAILURE = "failure"


@dataclass(frozen=True, slots=True)
class ScreenView:
    """What the agent displays and reports. The defaults apply when the screen was not read."""

    accepts_input: bool = False
    shows_dialog: bool = False
    reports_idle: bool = False
    has_new_link: bool = False


@dataclass(frozen=True, slots=True)
class SessionView:
    state: SessionState
    window: WindowState
    screen: ScreenView = field(default_factory=ScreenView)
    is_engine_turn: bool = False  # the engine's message began the turn, not a typed prompt
    turn_result: TurnResult | None = None  # set until a pass has processed the end of the turn
    state_changed_at: str = ""  # a timestamp, which sorts as text
    silent_seconds: float = 0  # on the awake clock
    is_tool_running: bool = False
    is_attached: bool = False  # a tmux client displays the window
    is_sandbox_outdated: bool = False  # the settings now require a different sandbox
    stale_reason: str | None = None  # why the process needs a new launch


@dataclass(slots=True)
class IssueView:
    id: int
    key: str
    status: IssueStatus
    kind: IssueKind = IssueKind.ORDINARY
    is_claimed: bool = False
    rank: int = 10
    created_at: str = ""
    directory: str | None = None
    has_outcome: bool = False
    is_delayed: bool = False  # `not_before` is in the future
    is_blocked: bool = False
    has_owner_reply: bool = False  # an answer to a briefing is undelivered
    has_unsent_messages: bool = False
    has_unconfirmed_messages: bool = False  # sent, but not yet in the transcript
    claimed_seconds: float = 0
    hold: HoldState | None = None
    workspace: WorkspaceState | None = None
    has_changed_workstream: bool = False  # the issue's workstream differs from its workspace's
    has_run: bool = False  # a workspace run or an approved call is unfinished
    watcher: WatcherState | None = None
    session: SessionView | None = None

    @property
    def has_undelivered_messages(self) -> bool:
        return self.has_unsent_messages or self.has_unconfirmed_messages


@dataclass
class ObservedState:
    issues: list[IssueView]
    stray_panes: dict[str, str] = field(default_factory=dict)  # pane with no live session → key
    max_parallel_sessions: int = 3
    max_idle_sessions: int = 5
    hang_timeout_seconds: float = 600
    is_within_task_hours: bool = True
