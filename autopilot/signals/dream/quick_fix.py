"""The one-line fix that `why` proposes. It is stored, so `--apply` applies the displayed line."""

from autopilot.models import Decision
from autopilot.models.dream import Edit, EditState
from autopilot.signals.dream import corrections, edits, expected_decisions, journal, model_requests
from autopilot.signals.dream.edits import Change
from autopilot.signals.dream.routing_text import InvalidEditError
from autopilot.signals.routing import get_current_routing


def suggest_fix(decision: Decision, description: str) -> Edit:
    """Return the edit for a correction. It is suggested, unless already applied or invalid."""
    origin = f"why:{decision.id}:{description}"
    previous: Edit | None = Edit.filter(origin=origin).order_by(Edit.id.desc()).first()
    if previous and previous.state == EditState.APPLIED:
        return previous
    if previous and previous.state == EditState.SUGGESTED and _validate_edit(previous):
        return previous
    routing = get_current_routing()
    fix = model_requests.request_fix(decision, description, routing)
    change = Change(fix.workstream, [fix.old], [" ".join(fix.new.split())])
    evidence = {
        expected_decisions.get_item_name(decision): expected_decisions.get_item_label(decision)
    }
    edit = edits.suggest_edit(origin, fix.pattern, [change], evidence, routing)
    _validate_edit(edit)
    return edit


def _validate_edit(edit: Edit) -> bool:
    """Return whether `edit` can be applied to the current Routing, and refuse it if not."""
    try:
        edits.plan_sections(edit)
    except InvalidEditError as error:
        journal.refuse_invalid_edit(edit, error)
    return edit.state == EditState.SUGGESTED


def apply_fix(edit: Edit) -> None:
    if edit.state == EditState.SUGGESTED:
        journal.finish_interrupted_edits()
        corrections.collect_corrections()
        edits.verify_and_apply_edit(edit)
