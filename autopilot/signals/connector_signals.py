"""A signal with only `tools:`: one model call both reads and triages the items."""

from datetime import datetime, timedelta
from itertools import islice
from typing import Literal

import msgspec

from autopilot import prompts
from autopilot.agents.ask import InvalidAnswerError, run_structured_prompt
from autopilot.core.sources import Item
from autopilot.models import Decision, Issue
from autopilot.models.decision_enums import Author, Ending
from autopilot.settings.signals import Signal
from autopilot.signals import intake, triage
from autopilot.signals.routing import RoutingTexts
from autopilot.signals.watchers import management, news
from autopilot.utils import clock
from autopilot.utils.quoting import quote_json

SLICE_DURATION = timedelta(hours=12)  # the approximate maximum window of one call
_MAX_FOLLOWED_THREADS = 50
_MAX_SEEN_ITEMS = 200


class ReportedItem(msgspec.Struct):
    id: str
    subject: str
    action: triage.Action
    thread: str | None = None
    url: str | None = None
    sender: str | None = msgspec.field(default=None, name="from")
    snippet: str | None = None
    reason: str = ""
    workstream: str | None = None
    priority: int | None = None
    by: Literal["person", "owner", "bot"] | None = None
    closed: Literal["done", "canceled"] | None = None


class Answer(msgspec.Struct):
    items: list[ReportedItem]


def read_with_tools(
    signal: Signal, since: datetime, until: datetime, routing: RoutingTexts
) -> list[tuple[Item, triage.Verdict]]:
    prompt = prompts.render(
        "signal",
        since=_format_time(since),
        until=_format_time(until),
        tools=", ".join(signal.settings.tools),
        threads=quote_json(
            dict(islice(intake.list_followed_threads(signal).items(), _MAX_FOLLOWED_THREADS))
        ),
        seen=quote_json(_list_seen_items(signal, since)),
        reported=quote_json(_list_watcher_news(signal, since)),
    )
    answer = run_structured_prompt(
        prompt,
        Answer,
        system=triage.build_system_prompt(signal, routing),
        kind="signal",
        name=signal.name,
        model=signal.settings.model,
        tools=signal.settings.tools,
    )
    if not all(reported.id.strip() for reported in answer.items):
        raise InvalidAnswerError(
            "the model gave an item without an id; the window will be read again"
        )
    return [
        (
            _build_item(signal, reported),
            triage.build_verdict(
                reported.action, reported.reason, reported.workstream, reported.priority, routing
            ),
        )
        for reported in answer.items
    ]


def _list_seen_items(signal: Signal, since: datetime) -> dict[str, str]:
    """Return subjects by id for items that the window may repeat, so the model reuses the ids."""
    recent = Decision.select(Decision.item_id, Decision.subject).where(
        (Decision.signal == signal.name) & (Decision.at >= since)
    )
    oldest_first = recent.order_by(Decision.at).limit(_MAX_SEEN_ITEMS)
    return {decision.item_id[:200]: decision.subject[:80] for decision in oldest_first}


def _list_watcher_news(signal: Signal, since: datetime) -> list[str]:
    """Return recent news from watchers, which may have read the same threads already."""
    return news.list_recent_news(Issue.signal == signal.name, since, by=management.ACTOR)


def _build_item(signal: Signal, reported: ReportedItem) -> Item:
    optional_values = (reported.thread, reported.url, reported.sender, reported.snippet)
    thread, url, sender, body = (value or "" for value in optional_values)
    return Item(
        # An ending often has the id of its ticket, which would be skipped as a duplicate.
        f"{reported.id}:{reported.closed}" if reported.closed else reported.id,
        reported.subject,
        thread=thread or f"{signal.name}:{reported.id}",
        url=url,
        sender=sender,
        body=body,
        by=Author(reported.by or Author.PERSON),
        closed=Ending(reported.closed) if reported.closed else None,
    )


def _format_time(time: datetime) -> str:
    """Search tools take Unix time or local dates, and models convert them unreliably."""
    unix_time, local_time = int(time.timestamp()), clock.format_local_time(time)
    return f"{clock.format_timestamp(time)} (Unix {unix_time}, local {local_time})"
