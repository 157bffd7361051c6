"""The decision that the owner expected for an item, compared with the one that was made.

The SQL view `filing` derives the expectation from the history. `why` imports this module, so it
must import nothing slow.
"""

from dataclasses import dataclass
from typing import NamedTuple

from autopilot.core.queries.rows import fetch_rows
from autopilot.models import Decision, Issue
from autopilot.models.decision_enums import DecisionAction
from autopilot.models.issue import IssueStatus


@dataclass(frozen=True)
class ExpectedDecision:
    action: DecisionAction  # FILE or DROP
    workstream: str | None = None
    priority: int | None = None


_DROPPED = ExpectedDecision(DecisionAction.DROP)


class Filing(NamedTuple):
    """A row of the view `filing`: what the owner did with the issue that an item opened."""

    workstream: str | None
    priority: int
    moved: bool  # to another workstream
    reprioritised: bool
    taken_up: bool  # started, answered or completed
    duplicate: bool
    noise: bool  # canceled, and should not have been filed


def query_filing(decision: Decision) -> Filing | None:
    sql = f"SELECT {', '.join(Filing._fields)} FROM filing WHERE decision_id = ?"
    return next(iter(fetch_rows(Filing, sql, decision.id)), None)


def _expect_filing(workstream: str | None, priority: int | None) -> ExpectedDecision:
    return ExpectedDecision(DecisionAction.FILE, workstream, priority or None)


def get_original_decision(decision: Decision) -> ExpectedDecision:
    if decision.action == DecisionAction.DROP:
        return _DROPPED
    return _expect_filing(decision.workstream, decision.priority)


def get_recorded_expectation(decision: Decision) -> ExpectedDecision:
    """Return the stored correction, or the original decision if there is none."""
    if not (correction := decision.correction).action:
        return get_original_decision(decision)
    if correction.action == DecisionAction.DROP:
        return _DROPPED
    return _expect_filing(correction.workstream, correction.priority)


def get_current_expectation(decision: Decision) -> ExpectedDecision:
    """Derive the expectation from the owner's changes to the item's issue."""
    if filing := query_filing(decision):
        if filing.noise:
            return _DROPPED
        return _expect_filing(
            filing.workstream if filing.moved else decision.workstream,
            filing.priority if filing.reprioritised else decision.priority,
        )
    if decision.action == DecisionAction.DROP and decision.issue:  # the owner filed it later
        if decision.issue.status == IssueStatus.CANCELED:
            return _DROPPED
        return _expect_filing(decision.issue.workstream, decision.issue.priority)
    return get_recorded_expectation(decision)


def describe_correction(decision: Decision, expected: ExpectedDecision) -> str:
    """Describe how `expected` differs from the original decision. Empty if they are equal."""
    original = get_original_decision(decision)
    if original.action != expected.action:
        if expected.action == DecisionAction.DROP:
            workstream = original.workstream or "no workstream"
            return f"filed in {workstream}, but should have been dropped"
        suffix = f" in {expected.workstream}" if expected.workstream else ""
        return f"dropped, but should have been filed{suffix}"
    changes = (
        ("workstream", original.workstream, expected.workstream),
        ("priority", original.priority, expected.priority),
    )
    return "; ".join(
        f"{name} changed from {old or 'none'} to {new or 'none'}"
        for name, old, new in changes
        if old != new
    )


def meets_expectation(decision: Decision, actual: ExpectedDecision) -> bool:
    """Return whether `actual`, the result of replaying `decision`, is what the owner expects.

    An unchanged priority is weak evidence, and a model varies between 2, 3 and 4. Unless the owner
    changed the priority, only whether it is 1 is compared.
    """
    expected, original = get_current_expectation(decision), get_original_decision(decision)
    if DecisionAction.DROP in (actual.action, expected.action):
        return actual.action == expected.action
    if expected.workstream and actual.workstream != expected.workstream:
        return False
    if original.action == DecisionAction.DROP:
        return True
    if expected.priority and expected.priority != original.priority:
        return actual.priority == expected.priority
    return (actual.priority == 1) == (expected.priority == 1)


def get_item_name(decision: Decision) -> str:
    """Return the item's identifier in commands and in `Correction.name`."""
    return f"item:{decision.id}"


def get_item_label(decision: Decision) -> str:
    return decision.issue.key if decision.issue else get_item_name(decision)


def format_imported_thread(key: str) -> str:
    """An imported item refers to its issue by `key`, since Linear may not have been polled yet."""
    return f"imported:{key.upper()}"


def list_issue_items(issue: Issue | None, key: str) -> list[Decision]:
    """Return the items that were judged for the issue, excluding appended ones."""
    condition = Decision.thread == format_imported_thread(issue.key if issue else key)
    if issue:
        condition |= Decision.issue == issue
    query = Decision.filter(condition, Decision.action != DecisionAction.APPEND)
    return list(query.order_by(Decision.id))
