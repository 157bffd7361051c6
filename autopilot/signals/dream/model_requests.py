"""The prompts that request Routing edits from the model, and the schemas of its answers."""

from collections.abc import Sequence

import msgspec

from autopilot import prompts
from autopilot.agents.ask import run_structured_prompt
from autopilot.models import Decision, Issue
from autopilot.models.dream import Correction, Edit, EditState
from autopilot.settings.config import get_config, get_instructions
from autopilot.settings.schedules import get_dream_schedule
from autopilot.settings.signals import signals
from autopilot.signals.dream import routing_text
from autopilot.signals.dream.edits import Change
from autopilot.signals.routing import RoutingTexts, format_routing
from autopilot.utils.quoting import format_single_line, quote_json

MAX_EDITS = 5
_MAX_EXCERPT_CHARACTERS = 600
_MAX_FAILED_EDITS = 10


class Pattern(msgspec.Struct):
    pattern: str
    corrections: list[int]
    changes: list[Change]


class Proposal(msgspec.Struct):
    title: str
    text: str
    corrections: list[int]


class Suggestions(msgspec.Struct):
    edits: list[Pattern]
    proposals: list[Proposal]


class Fix(msgspec.Struct):
    pattern: str
    workstream: str
    old: str
    new: str


def request_suggestions(corrections: Sequence[Correction], routing: RoutingTexts) -> Suggestions:
    lines = [
        quote_json(
            {"n": number}
            | _describe_correction(correction.what, correction.decision or correction.issue)
        )
        for number, correction in enumerate(corrections, 1)
    ]
    prompt = prompts.render("dream", corrections="\n".join(lines), most=MAX_EDITS)
    return _request_answer(prompt, Suggestions, routing, "dream")


def request_fix(decision: Decision, description: str, routing: RoutingTexts) -> Fix:
    prompt = prompts.render(
        "why", correction=quote_json(_describe_correction(description, decision))
    )
    return _request_answer(prompt, Fix, routing, "why")


def _describe_correction(description: str, subject: Decision | Issue | None) -> dict[str, object]:
    assert subject
    if isinstance(subject, Issue):
        return {
            "correction": description,
            "title": subject.title,
            "text": subject.description[:_MAX_EXCERPT_CHARACTERS],
        }
    return {
        "correction": description,
        "signal": subject.signal,
        "from": subject.sender,
        "subject": subject.subject,
        "text": format_single_line(subject.body, _MAX_EXCERPT_CHARACTERS),
        "filed_in": subject.issue.workstream if subject.issue else subject.workstream,
        "reason_given": subject.reason,
    }


def _request_answer[T: msgspec.Struct](
    prompt: str, answer_type: type[T], routing: RoutingTexts, name: str
) -> T:
    schedule = get_dream_schedule()
    failed_edits = Edit.filter(Edit.state.in_((EditState.REFUSED, EditState.UNDONE))).order_by(
        Edit.id.desc()
    )
    context = {
        "The owner's instructions": get_instructions(),
        "The owner's guidance for this review": schedule.prompt,
        "What each signal counts": format_routing(
            {signal_name: signal.body for signal_name, signal in signals.load_all().items()}
        ),
        "Edits that failed or were undone, which you must not repeat": "\n".join(
            quote_json(
                {
                    "lines": msgspec.to_builtins(edit.lines),
                    "state": edit.state,
                    "result": edit.result,
                }
            )
            for edit in failed_edits.limit(_MAX_FAILED_EDITS)
        ),
    }
    system = prompts.render(
        "learning",
        owner=get_config().owner_name,
        max_lines=routing_text.MAX_LINES,
        context="".join(f"\n# {title}\n\n{text}\n" for title, text in context.items() if text),
    )
    # The Routing is not in `system`, which is passed as an argument of limited length.
    request = f"{prompt}\n\n# The Routing of each workstream\n\n{format_routing(routing)}"
    model = schedule.settings.model
    return run_structured_prompt(
        request, answer_type, system=system, kind="dream", name=name, model=model, max_turns=6
    )
