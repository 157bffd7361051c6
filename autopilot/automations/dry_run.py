"""Explains what an event would do, using the poller's rules, with no side effects."""

from collections.abc import Sequence
from dataclasses import dataclass

from autopilot.automations import triggers
from autopilot.automations.enabled import list_enabled_automations
from autopilot.integrations.github.issues import EventKind, IssueEvent, IssueState
from autopilot.settings.automations import (
    Automation,
    CodingSettings,
    IssueWorker,
    PollingSettings,
    PrReview,
)
from autopilot.utils import clock


@dataclass(frozen=True)
class SimulatedEvent:
    repo: str
    kind: EventKind
    text: str
    sender: int
    owner: int
    labels: Sequence[str]  # added by the owner
    draft: bool


def evaluate_event(
    automation: Automation[PollingSettings], simulated: SimulatedEvent
) -> tuple[bool, str]:
    """Return whether `simulated` would start a run, and the reason."""
    settings = automation.settings
    labels: dict[str, int | None] = {
        label.casefold(): simulated.owner for label in simulated.labels
    }
    if simulated.kind == EventKind.LABELED:
        labels[simulated.text.casefold()] = simulated.sender
    state = IssueState(
        triggers.matches_subject_type(settings, is_pull=True), True, simulated.draft, labels
    )
    event = IssueEvent("test", simulated.kind, simulated.sender, clock.now(), simulated.text)
    if not settings.repos:
        return False, f"automations/{automation.name}.yaml lists no `repos`"
    if simulated.repo not in settings.repos:
        return False, f"{simulated.repo} is not in `repos`"
    if not triggers.is_trigger(settings, event, state):
        return False, f"it waits for {_describe_triggers(settings)}"
    if reason := triggers.get_event_refusal(
        settings, event, state, {simulated.owner, *settings.trusted_ids}
    ):
        return False, reason
    suffix = (
        ""
        if automation.name in list_enabled_automations(PollingSettings)
        else ", once it is enabled"
    )
    return True, _describe_run(settings, simulated.repo) + suffix


def _describe_triggers(settings: PollingSettings) -> str:
    label = f"the label {triggers.get_trigger_label(settings)}"
    if isinstance(settings, PrReview):
        return f"a pull request that is opened or marked ready, {label}, or /autopilot re-review"
    if isinstance(settings, IssueWorker):
        return f"{label}, or @autopilot outside quotes and code"
    assert isinstance(settings, CodingSettings)
    return f"feedback on a pull request with {label} or {settings.authored_label}"


def _describe_run(settings: PollingSettings, repo: str) -> str:
    if isinstance(settings, PrReview):
        return f"{settings.review_model} would read the change, and one review would be posted"
    assert isinstance(settings, CodingSettings)
    if not (gate := settings.get_gate_command(repo)):
        return f"it would be labelled {settings.blocked_label}, since {repo} has no gate_command"
    last_step = "open a pull request" if isinstance(settings, IssueWorker) else "push, and reply"
    return (
        f"it would take the lease, have {settings.model} change the code, run `{gate}`, {last_step}"
    )
