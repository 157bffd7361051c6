"""Asking the model which items to file. This module changes no decision and no issue."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Literal

import msgspec

from autopilot import prompts
from autopilot.agents.ask import run_structured_prompt
from autopilot.models import Decision
from autopilot.models.decision_enums import DecisionAction
from autopilot.settings.config import get_config, get_instructions
from autopilot.settings.signals import Signal
from autopilot.signals.routing import RoutingTexts, format_routing
from autopilot.utils.quoting import format_single_line, make_slug, quote_json
from autopilot.utils.text import replace_surrogates, truncate_with_notice

BATCH_SIZE = 40
MAX_ATTEMPTS = 3  # invalid answers after which an item is filed unrouted
MAX_BODY_CHARACTERS = 3000  # per item in a prompt
TRUNCATION_MARK = " [cut]"
Action = Literal["file", "drop"]  # as the model answers


@dataclass(frozen=True)
class Verdict:
    action: DecisionAction  # FILE or DROP
    reason: str
    workstream: str | None = None
    priority: int = 0


class TriagedItem(msgspec.Struct):
    n: int  # the item's number in the prompt
    action: Action
    reason: str = ""
    workstream: str | None = None
    priority: int | None = None


class Answer(msgspec.Struct):
    items: list[TriagedItem]


def triage_items(
    signal: Signal, decisions: Sequence[Decision], routing: RoutingTexts, *, kind: str = "signal"
) -> dict[int, Verdict]:
    """Return verdicts by decision id. Items that the model omitted have no entry."""
    verdicts = {}
    for batch in batched(decisions, BATCH_SIZE, strict=False):
        for number, verdict in triage_batch(signal, batch, routing, kind=kind).items():
            verdicts[batch[number - 1].id] = verdict
    return verdicts


def triage_batch(
    signal: Signal, batch: Sequence[Decision], routing: RoutingTexts, *, kind: str = "signal"
) -> dict[int, Verdict]:
    """Make one model call. Return verdicts by the item's 1-based index in `batch`."""
    items = "\n".join(
        quote_json(_build_prompt_item(number, decision)) for number, decision in enumerate(batch, 1)
    )
    answer = run_structured_prompt(
        prompts.render("judge", items=items),
        Answer,
        system=build_system_prompt(signal, routing),
        kind=kind,
        name=signal.name,
        model=signal.settings.model,
        max_turns=6,
        timeout=300,
    )
    return {
        item.n: build_verdict(item.action, item.reason, item.workstream, item.priority, routing)
        for item in answer.items
        if 1 <= item.n <= len(batch)
    }


def build_system_prompt(signal: Signal, routing: RoutingTexts) -> str:
    instructions = get_instructions()
    return prompts.render(
        "triage",
        owner=get_config().owner_name,
        instructions=f"\n# The owner's instructions\n\n{instructions}\n" if instructions else "",
        counts=signal.body or "Whatever needs the owner to act, answer or decide.",
        routing=format_routing(routing) or "None yet.",
    )


def build_verdict(
    action: Action, reason: str, workstream: str | None, priority: int | None, routing: RoutingTexts
) -> Verdict:
    """Ignore an unknown `workstream` or `priority`, so that the item is still filed."""
    reason = format_single_line(replace_surrogates(reason), 500) or "no reason given"
    if action == "drop":
        return Verdict(DecisionAction.DROP, reason)
    name = make_slug(workstream or "")
    valid_priority = priority if priority and 1 <= priority <= 4 else 0
    return Verdict(DecisionAction.FILE, reason, name if name in routing else None, valid_priority)


def _build_prompt_item(number: int, decision: Decision) -> dict[str, object]:
    values = {
        "n": number,
        "from": decision.sender,
        "subject": decision.subject,
        "at": decision.source.at,
        "files": decision.source.files,
        "facts": decision.source.details.get("facts"),
        "body": truncate_with_notice(decision.body, MAX_BODY_CHARACTERS, TRUNCATION_MARK),
    }
    return {key: value for key, value in values.items() if value}
