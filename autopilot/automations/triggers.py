"""Pure rules for which GitHub events start which automation."""

from autopilot.integrations.github import markup
from autopilot.integrations.github.issues import EventKind, IssueEvent, IssueState, UserIds
from autopilot.settings.automations import IssueWorker, PollingSettings, PrReview, ReviewResponder


def matches_subject_type(settings: PollingSettings, is_pull: bool) -> bool:
    return is_pull != isinstance(settings, IssueWorker)


def is_trigger(settings: PollingSettings, event: IssueEvent, state: IssueState) -> bool:
    """Return whether `event` triggers the automation, regardless of who caused it."""
    if not matches_subject_type(settings, state.is_pull):
        return False
    if event.kind == EventKind.LABELED:
        return event.text.casefold() == get_trigger_label(settings).casefold()
    if isinstance(settings, ReviewResponder):
        is_managed = state.has_label(settings.authored_label) or state.has_label(
            settings.respond_label
        )
        return is_managed and event.is_feedback
    if isinstance(settings, IssueWorker):
        return markup.mentions_autopilot(event.text)
    is_requested = event.kind == EventKind.COMMENT and markup.asks_for_review(event.text)
    return is_requested or event.kind in (EventKind.OPENED, EventKind.READY)


def get_trigger_label(settings: PollingSettings) -> str:
    """Return the label that triggers the automation."""
    if isinstance(settings, PrReview):
        return settings.re_review_label
    if isinstance(settings, ReviewResponder):
        return settings.respond_label
    assert isinstance(settings, IssueWorker)
    return settings.ready_label


def get_distrust_reason(event: IssueEvent, trusted_ids: UserIds) -> str | None:
    if event.actor in trusted_ids:
        return None
    return f"user {event.actor} is neither you nor in trusted_ids"


def get_event_refusal(
    settings: PollingSettings, event: IssueEvent, state: IssueState, trusted_ids: UserIds
) -> str | None:
    """Return why the trigger `event` must not start a run, or None."""
    if reason := get_distrust_reason(event, trusted_ids):
        return reason
    if event.kind == EventKind.LABELED and not state.has_trusted_label(event.text, trusted_ids):
        return f"the label {event.text} has been removed since"
    return get_skip_reason(settings, state, trusted_ids)


def get_skip_reason(
    settings: PollingSettings, state: IssueState, trusted_ids: UserIds
) -> str | None:
    """Return why `state` excludes the issue or pull request from the automation, or None."""
    if not state.is_open:
        return "it is closed"
    if isinstance(settings, PrReview):
        if state.has_label(settings.skip_label):
            return f"it has the label {settings.skip_label}"
        return "it is a draft" if state.is_draft else None
    if isinstance(settings, ReviewResponder):
        labels = (settings.authored_label, settings.respond_label)
        if not any(state.has_trusted_label(label, trusted_ids) for label in labels):
            return f"no trusted user has labelled it {' or '.join(labels)}"
    return None
