"""What the issue worker and the review responder share: starting a session, and status labels."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from autopilot import prompts
from autopilot.automations import labels, leasing, progress
from autopilot.automations.progress import RunResult, SessionResumed
from autopilot.core import holds
from autopilot.integrations import github
from autopilot.integrations.github.issues import GitHubIssue
from autopilot.integrations.github.markup import sanitize_text
from autopilot.models import Hold, Issue, db
from autopilot.models.automation import AutomationRun, RunOutcome
from autopilot.models.automation_notes import LabelRole
from autopilot.models.issue import IssueKind
from autopilot.models.issue_options import IssueOptions
from autopilot.sessions.launch import find_current_session
from autopilot.sessions.profile import build_profile
from autopilot.settings import automations
from autopilot.settings.automations import CodingSettings
from autopilot.settings.config import get_config
from autopilot.settings.workstreams import NO_WORKSTREAM, workstreams
from autopilot.utils.errors import AutopilotError
from autopilot.utils.quoting import format_code_block, format_single_line, make_slug
from autopilot.utils.text import truncate_with_notice

MAX_TEXTS = 100
_MAX_DESCRIPTION_LENGTH = 150_000
_OUTCOME_LABELS = {RunOutcome.BLOCKED: LabelRole.BLOCKED, RunOutcome.PUNTED: LabelRole.PUNTED}


@dataclass(frozen=True)
class Brief:
    """The input of a session."""

    title: str
    prompt_name: str
    texts: dict[str, str]  # by heading
    branch: str
    start_branch: str | None = None


@dataclass(frozen=True)
class CodingSteps[S: CodingSettings]:
    """The parts of a run that differ between the automations that change code."""

    get_skip_reason: Callable[[AutomationRun, S, GitHubIssue], str | None]
    build_brief: Callable[[AutomationRun, S, GitHubIssue], Brief | RunResult]
    deliver_result: Callable[[AutomationRun, S], RunResult | SessionResumed]
    consumed_labels: tuple[LabelRole, ...] = ()  # removed once the run holds the lease


def find_session_hold(settings: CodingSettings) -> Hold | None:
    """Return the hold that would keep a new session of this automation from starting."""
    workstream = workstreams.load_all().get(make_slug(settings.workstream), NO_WORKSTREAM)
    options = IssueOptions(agent=settings.agent or None)
    profile = build_profile(IssueKind.AUTOMATION, settings.model, options, workstream, get_config())
    return holds.find_active_hold(profile.select_launch_model(None, holds.list_active_holds()))


def require_checkout(settings: CodingSettings, repo: str) -> Path:
    checkout = automations.resolve_checkout(settings, repo)
    if not (checkout / ".git").exists():
        raise AutopilotError(f"{repo} is not cloned at {checkout}; clone it, or set `checkouts`")
    if (origin := github.get_origin_repository(checkout)).lower() != repo:
        raise AutopilotError(f"{checkout} is a clone of {origin}, not {repo}; set `checkouts`")
    return checkout


def build_missing_gate_result(run: AutomationRun) -> RunResult:
    return RunResult(
        RunOutcome.BLOCKED,
        "This repository has no gate, so nothing can be published.",
        f"Set `gate_command` for {run.repo} in automations/{run.automation}.yaml.",
    )


def request_session(
    run: AutomationRun, settings: CodingSettings, remote: GitHubIssue, brief: Brief
) -> None:
    """Write `brief` to the run's issue, for which the reconciler then starts a session."""
    gate = format_code_block(settings.get_gate_command(run.repo))
    task = prompts.render(brief.prompt_name, subject=run.subject)
    options = IssueOptions(
        agent=settings.agent or None,
        repo=str(require_checkout(settings, run.repo)),
        branch=brief.branch,
        start=brief.start_branch,
        instructions=f"{task}\n\n{prompts.render('automation_rules', gate=gate)}",
        guard=True,  # overrides the workstream, because nobody reviews the brief before it runs
        keep_going=False,
    )
    description = _format_description(brief.texts)
    with db.atomic():
        issue = progress.ensure_run_issue(run, brief.title, remote)
        issue.update_fields(
            title=format_single_line(brief.title, 255),
            description=description,
            options=options,
            model=settings.model,
            workstream=make_slug(settings.workstream) or None,
        )
        progress.allow_session(issue)


def _format_description(texts: dict[str, str], text_limit: int = 65_536) -> str:
    """Halve `text_limit` until the total fits, so that only the longest texts are truncated."""
    description = "\n\n".join(
        f"## {title}\n\n{format_code_block(truncate_with_notice(text, text_limit))}"
        for title, text in texts.items()
    )
    fits = len(description) <= _MAX_DESCRIPTION_LENGTH
    return description if fits else _format_description(texts, text_limit // 2)


def count_turns(issue: Issue) -> int:
    session = find_current_session(issue)
    return session.progress.turns if session else 0


def allow_turns(run: AutomationRun, turn_count: int) -> None:
    last_turn = count_turns(progress.require_run_issue(run)) + turn_count
    run.update_notes(max_turns=turn_count, last_turn=last_turn)


def post_outcome(run: AutomationRun) -> None:
    """Post the outcome and release the lease. A run without the lease changes no label."""
    if not run.notes.labels:
        return
    if not leasing.fetch_loss_reason(run):
        remote = GitHubIssue(run.repo, run.number)
        if run.outcome.needs_person:
            text = f"**{run.outcome.capitalize()}.** {sanitize_text(run.reason)}"
            remote.post_comment(f"outcome:{run.uid}", text)
        label = _OUTCOME_LABELS.get(run.outcome, run.notes.done_label)
        added = [label] if label else []
        labels.update_labels(remote, run.notes.labels, add=added, remove=[LabelRole.WORKING])
    leasing.release_lease(run)
