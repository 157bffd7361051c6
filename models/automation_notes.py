"""The `work.notes` column. It is a separate module because importing msgspec is slow."""

from enum import StrEnum
from typing import Literal

import msgspec


class LabelRole(StrEnum):
    """The setting that holds a label's name. For a size label, the name itself."""

    READY = "ready_label"
    WORKING = "working_label"
    IN_REVIEW = "in_review_label"
    AUTHORED = "authored_label"
    RESPOND = "respond_label"
    BLOCKED = "blocked_label"
    PUNTED = "punted_label"
    SKIP = "skip_label"
    RE_REVIEW = "re_review_label"
    SMALL = "size:S"
    MEDIUM = "size:M"
    LARGE = "size:L"


class Finding(msgspec.Struct):
    path: str
    line: int
    severity: Literal["blocking", "suggestion"]
    comment: str


class ReviewDraft(msgspec.Struct):
    """A review, stored before it is posted so that a retry needs no second model call."""

    commit: str
    summary: str
    inline: list[Finding]
    outside_diff: list[Finding] = msgspec.field(name="elsewhere")
    caveats: list[str] = []


class RunNotes(msgspec.Struct, frozen=True, omit_defaults=True):
    """The results of a run's completed steps."""

    is_restarted: bool = msgspec.field(default=False, name="restarted")
    covered_events: tuple[str, ...] = msgspec.field(default=(), name="covers")
    # Stored before the lease is requested, so that the labels can be removed if the file changes.
    labels: dict[LabelRole, str] = {}
    done_label: LabelRole | None = None
    takeover_notice: str = msgspec.field(default="", name="took_over")

    title: str = ""  # the trusted title of the GitHub issue
    feedback: tuple[tuple[str, int | None], ...] = ()  # event key, and inline thread id
    max_turns: int = msgspec.field(default=0, name="turns")
    last_turn: int = 0  # the session's turn count at which `max_turns` is used up

    committed_briefing_id: int | None = msgspec.field(default=None, name="committed_for")
    commit: str | None = None
    gated_commit: str | None = msgspec.field(default=None, name="gated")
    has_failed_gate: bool = msgspec.field(default=False, name="retried")
    pushed_commit: str | None = msgspec.field(default=None, name="pushed")

    review: ReviewDraft | None = msgspec.field(default=None, name="reading")
    review_count: int = msgspec.field(default=0, name="readings")
