"""Run one check of a watcher. One transaction stores its observation and delivers its news."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import zip_longest
from pathlib import Path

import msgspec

from autopilot import prompts
from autopilot.agents.ask import InvalidAnswerError, run_structured_prompt
from autopilot.core.issues import conversation, lifecycle
from autopilot.models import Issue, Watcher, db
from autopilot.models.issue import IssueStatus
from autopilot.models.watcher import WATCHING, WatcherState
from autopilot.models.watcher_values import Observation
from autopilot.settings.config import get_config
from autopilot.settings.signals import signals
from autopilot.signals.watchers import news
from autopilot.signals.watchers.management import ACTOR
from autopilot.system import shell
from autopilot.utils import clock
from autopilot.utils.durations import format_duration
from autopilot.utils.errors import AutopilotError
from autopilot.utils.quoting import format_code_block, quote_json

MAX_OUTPUT_BYTES = 2**20
_MAX_COMPARED_LINES = 5000  # from the first difference; `difflib` takes quadratic time
_MAX_PROMPT_CHARACTERS = 20_000  # of a diff or a fingerprint


class ChangeAnswer(msgspec.Struct):
    news: bool
    summary: str = ""


class ToolAnswer(msgspec.Struct):
    fingerprint: str
    news: bool = False
    summary: str = ""
    error: str | None = None


@dataclass(frozen=True)
class CheckResult:
    observation: Observation
    news: str = ""


def has_own_check(watcher: Watcher) -> bool:
    return bool(watcher.reads.command or watcher.reads.tools)


def get_watcher_model(watcher: Watcher) -> str:
    signal = signals.load_all().get(watcher.reads.signal) if watcher.reads.signal else None
    return (signal and signal.settings.model) or get_config().model


def check_watcher(watcher: Watcher) -> str:
    command = watcher.reads.command
    result = _check_with_command(watcher, command) if command else _check_with_tools(watcher)
    with db.atomic():
        if watcher.reload_row().state not in WATCHING:
            return "it was removed meanwhile"
        is_baseline = watcher.seen == Observation()
        watcher.update_fields(seen=result.observation, checked_at=clock.now())
        if result.news:
            news.deliver_news(
                watcher.issue, f"Watcher update.\n\n{format_code_block(result.news)}", source=ACTOR
            )
    return "baseline set" if is_baseline else "news" if result.news else "no news"


def expire_watcher(watcher: Watcher) -> bool:
    with db.atomic():
        watcher, issue = watcher.reload_row(), watcher.issue.reload_row()
        if (
            watcher.state != WatcherState.ACTIVE
            or not watcher.expires_at
            or watcher.expires_at > clock.now()
        ):
            return False
        cause = f"no news for {format_duration(timedelta(seconds=watcher.for_seconds))}"
        watcher.transition(WatcherState.EXPIRED, actor=ACTOR, cause=cause)
        conversation.post_note(
            issue, f"The watcher has ended, with {cause}.\n\n{format_code_block(watcher.what)}"
        )
        if issue.status == IssueStatus.WAITING:
            lifecycle.move_issue(issue, IssueStatus.REVIEW, actor=ACTOR, cause=cause)
    return True


def _check_with_command(watcher: Watcher, command: str) -> CheckResult:
    if not (directory := Path(watcher.reads.directory)).is_dir():
        raise AutopilotError(f"{directory}, where the check runs, is gone; set the watcher again")
    output = shell.run_owner_command(command, directory, limit=MAX_OUTPUT_BYTES).strip()
    observation = Observation(output=output)
    if watcher.seen.output is None or watcher.seen.output == output:
        return CheckResult(observation)
    change = _format_diff(watcher.seen.output, output)
    answer = _request_answer(
        watcher, prompts.render("watcher_change", change=quote_json(change)), ChangeAnswer
    )
    return CheckResult(observation, (answer.summary.strip() or change) if answer.news else "")


def _format_diff(before: str, after: str) -> str:
    old, new = _split_output(before), _split_output(after)
    pairs = enumerate(zip_longest(old, new))
    start = max(next((index for index, (left, right) in pairs if left != right), 0) - 3, 0)
    compared = slice(start, start + _MAX_COMPARED_LINES)
    lines = difflib.unified_diff(old[compared], new[compared], "before", "now", lineterm="")
    text = "\n".join(lines)
    is_complete = len(text) <= _MAX_PROMPT_CHARACTERS and max(len(old), len(new)) <= compared.stop
    return text if is_complete else f"{text[:_MAX_PROMPT_CHARACTERS]}\n[cut: more may have changed]"


def _split_output(output: str) -> list[str]:
    """Split into lines, and long lines after commas, because JSON is often a single line."""
    lines = output.splitlines()
    return [
        segment
        for line in lines
        for segment in (re.split("(?<=,)", line) if len(line) > 500 else [line])
    ]


def _check_with_tools(watcher: Watcher) -> CheckResult:
    tools, before = watcher.reads.tools or [], watcher.seen.fingerprint
    prompt = prompts.render("watcher_look", tools=", ".join(tools), before=quote_json(before))
    answer = _request_answer(watcher, prompt, ToolAnswer, tools)
    fingerprint = answer.fingerprint.strip()[:_MAX_PROMPT_CHARACTERS]
    if answer.error or not fingerprint:
        raise InvalidAnswerError(
            f"the model could not read the source: {answer.error or 'no fingerprint'}"
        )
    is_news = answer.news and before not in (None, fingerprint)
    return CheckResult(
        Observation(fingerprint=fingerprint),
        (answer.summary.strip() or fingerprint) if is_news else "",
    )


def _request_answer[T: msgspec.Struct](
    watcher: Watcher, prompt: str, answer_type: type[T], tools: Sequence[str] = ()
) -> T:
    issue = watcher.issue
    context = {
        "watch for": watcher.what,
        "issue": issue.title,
        "url": issue.url,
        "thread": issue.thread,
        "reported already": watcher.checked_at
        and news.list_recent_news(Issue.id == issue.id, watcher.checked_at, by="signal:"),
    }
    return run_structured_prompt(
        f"{quote_json(context)}\n\n{prompt}",
        answer_type,
        system=prompts.render("watcher", owner=get_config().owner_name),
        kind="watcher",
        name=issue.key,
        model=get_watcher_model(watcher),
        tools=tools,
        max_turns=20,
        on_behalf_of=issue.id if watcher.reads.by_session else None,
    )
