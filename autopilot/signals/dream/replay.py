"""Verify an edit: triage items whose correct result is known under the old and the new Routing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import peewee as pw

from autopilot.models import Decision
from autopilot.models.decision import DecisionState
from autopilot.models.decision_enums import DecisionAction
from autopilot.models.dream import Edit
from autopilot.settings.signals import signals
from autopilot.signals.dream import corrections, expected_decisions
from autopilot.signals.dream.expected_decisions import ExpectedDecision
from autopilot.signals.routing import RoutingTexts
from autopilot.signals.triage import MAX_ATTEMPTS, triage_items

MAX_ITEMS = 160
_MAX_CORRECTED_ITEMS = 30
_MAX_SIMILAR_ITEMS = 40
_MAX_ITEMS_PER_WORKSTREAM = 20
_SIMILAR_ITEMS_SQL = """(
    SELECT d.id FROM item_words(?) w CROSS JOIN decision d ON d.id = w.rowid
    WHERE d.state IN ('confirmed', 'corrected') ORDER BY w.rank LIMIT ?)"""


@dataclass
class ReplayResult:
    item_count: int
    fixed: list[Decision] = field(default_factory=list)
    broken: list[Decision] = field(default_factory=list)
    unanswered: list[Decision] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return bool(self.fixed) and not self.broken and not self.unanswered

    def format_summary(self) -> str:
        if not self.item_count:
            return "Nothing was changed: no existing signal has an item to replay."
        fixed, broken = _format_items(self.fixed), _format_items(self.broken)
        text = f"Replayed {self.item_count}: it fixes {fixed} and breaks {broken}."
        if self.broken:
            return f"{text} Nothing was changed: it would misroute correctly routed items."
        if self.unanswered:
            unanswered = _format_items(self.unanswered)
            return f"{text} Nothing was changed: no answer came for {unanswered}."
        return text if self.passed else f"{text} Nothing was changed."


def _format_items(items: Sequence[Decision]) -> str:
    labels = ", ".join(map(expected_decisions.get_item_label, items))
    return f"{len(items)} ({labels})" if items else "none"


def replay_items(edit: Edit, old_routing: RoutingTexts, new_routing: RoutingTexts) -> ReplayResult:
    items = _sample_items(edit)
    before, after = _evaluate_routing(items, old_routing), _evaluate_routing(items, new_routing)
    result = ReplayResult(len(items))
    for item in items:
        was_correct, is_correct = before.get(item.id), after.get(item.id)
        if is_correct is None or (was_correct is None and not is_correct):
            result.unanswered.append(item)
        elif was_correct and not is_correct:
            result.broken.append(item)
        elif is_correct and was_correct is False and _is_corrected(item):
            result.fixed.append(item)
    return result


def _is_corrected(item: Decision) -> bool:
    original = expected_decisions.get_original_decision(item)
    return expected_decisions.get_current_expectation(item) != original


def _evaluate_routing(items: Sequence[Decision], routing: RoutingTexts) -> dict[int, bool]:
    """Return whether each item is triaged correctly, by id. Unanswered items are absent."""
    results = {}
    for signal in signals.load_all().values():
        signal_items = {item.id: item for item in items if item.signal == signal.name}
        verdicts = triage_items(signal, list(signal_items.values()), routing, kind="dream")
        for item_id, verdict in verdicts.items():
            action = DecisionAction(verdict.action)
            actual = ExpectedDecision(action, verdict.workstream, verdict.priority)
            results[item_id] = expected_decisions.meets_expectation(signal_items[item_id], actual)
    return results


def _sample_items(edit: Edit) -> list[Decision]:
    sample: dict[int, Decision] = {}
    for item in _iter_candidates(edit):
        if len(sample) == MAX_ITEMS:
            break
        sample.setdefault(item.id, item)
    return sorted(sample.values(), key=lambda item: item.id)


def _iter_candidates(edit: Edit) -> Iterator[Decision]:
    """Yield the edit's evidence, then the items it is most likely to break, then the latest."""
    judged = Decision.filter(
        Decision.action != DecisionAction.APPEND,
        Decision.signal.in_(list(signals.load_all())),
        Decision.bad_answers < MAX_ATTEMPTS,  # an unanswerable item would fail every replay
    )
    latest = judged.order_by(Decision.id.desc())
    reviewed = latest.where(Decision.state.in_((DecisionState.CONFIRMED, DecisionState.CORRECTED)))
    yield from judged.where(Decision.id.in_([name.removeprefix("item:") for name in edit.evidence]))
    yield from latest.where(Decision.state == DecisionState.CORRECTED).limit(_MAX_CORRECTED_ITEMS)
    changed_lines = [line for change in edit.lines.values() for line in change.old + change.new]
    if words := corrections.extract_significant_words(" ".join(changed_lines)):
        query = " OR ".join(f'"{word}"' for word in sorted(words))
        yield from judged.where(
            Decision.id << pw.SQL(_SIMILAR_ITEMS_SQL, [query, _MAX_SIMILAR_ITEMS])
        )
    for workstream in edit.lines:
        yield from reviewed.where(Decision.workstream == workstream).limit(
            _MAX_ITEMS_PER_WORKSTREAM
        )
    yield from reviewed.limit(MAX_ITEMS)
