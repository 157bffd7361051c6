"""The issue worker's follow-up: one round for a pull request's failed checks, conflict or feedback.

A round is a run of the worker on the pull request, so it has the lease, the gate and the path
restrictions of any other run. The keys of its findings are its `covered_events`.
"""

from autopilot.automations import coding, responder
from autopilot.automations.coding import Brief, CodingSteps
from autopilot.automations.enabled import find_run_settings, list_enabled_automations
from autopilot.automations.progress import RunResult
from autopilot.core.issues.conversation import post_note
from autopilot.integrations import github
from autopilot.integrations.github import markup, trust
from autopilot.integrations.github.issues import GitHubIssue, IssueEvent
from autopilot.models import Issue, db
from autopilot.models.automation import (
    FOLLOW_UP_PREFIX,
    UNFINISHED_STATES,
    AutomationRun,
    AutomationRunState,
    RunOutcome,
)
from autopilot.models.automation_notes import RunNotes
from autopilot.models.database import generate_uid
from autopilot.models.github import PublishedPull
from autopilot.models.issue import IssueKind
from autopilot.sessions.publishing import pull_status
from autopilot.sessions.publishing.follow_up import MAX_ROUNDS, is_following_enabled
from autopilot.sessions.publishing.polling import PullPoller
from autopilot.sessions.publishing.pull_status import Finding, FindingKind, PullStatus
from autopilot.settings.automations import CodingSettings, IssueWorker, ReviewResponder
from autopilot.utils import clock


def _list_worker_rows() -> list[PublishedPull]:
    return list(PublishedPull.select().join(Issue).where(Issue.kind == IssueKind.AUTOMATION))


def _queue_round(row: PublishedPull, status: PullStatus) -> None:
    if not status.is_open:
        with db.atomic():
            post_note(row.issue, f"{status.summary}: {status.pull['html_url']}")
            row.delete_instance()
        return
    origin = AutomationRun.get(issue=row.issue_id)
    settings = find_run_settings(origin)
    if not (isinstance(settings, IssueWorker) and is_following_enabled(row.issue)):
        return
    runs = list(AutomationRun.filter(repo=origin.repo, number=row.number))
    if any(run.state in UNFINISHED_STATES for run in runs):
        return
    trusted_ids = trust.get_trusted_ids(settings.trusted_ids)
    keys = {finding.key for finding in _list_head_findings(status)}
    keys |= {event.key for event in _list_feedback(origin.repo, status, settings)}
    if not (keys := keys.difference(*(run.notes.covered_events for run in runs))):
        return
    if not status.remote_issue.state.has_trusted_label(settings.blocked_label, trusted_ids):
        AutomationRun.create_in_state(
            AutomationRunState.WAITING,
            cause=status.summary,
            event=FOLLOW_UP_PREFIX + generate_uid()[:8],
            authorised_at=clock.now(),
            notes=RunNotes(covered_events=tuple(sorted(keys))),
            automation=origin.automation,
            repo=origin.repo,
            number=row.number,
        )


def _list_head_findings(status: PullStatus) -> list[Finding]:
    """A round can merge only the default branch, so a conflict with another base is omitted."""
    base = status.pull["base"]
    can_merge = base["ref"] == base["repo"]["default_branch"]
    findings = pull_status.list_head_findings(status)
    return [finding for finding in findings if can_merge or finding.kind != FindingKind.CONFLICT]


def _list_feedback(repo: str, status: PullStatus, settings: CodingSettings) -> list[IssueEvent]:
    """Return the unanswered feedback, unless a review responder is enabled to answer it."""
    responders = list_enabled_automations(ReviewResponder).values()
    if any(repo in automation.settings.repos for automation in responders):
        return []
    answered = responder.list_answered_keys(status.remote_issue)
    events = pull_status.list_feedback_events(status, trust.get_trusted_ids(settings.trusted_ids))
    return [event for event in events if event.key not in answered][: coding.MAX_TEXTS]


def build_brief(run: AutomationRun, settings: IssueWorker, pull: GitHubIssue) -> Brief | RunResult:
    status, keys = pull_status.fetch_status(run.repo, pull.pull), run.notes.covered_events
    events = [event for event in _list_feedback(run.repo, status, settings) if event.key in keys]
    feedback = pull_status.fetch_feedback_texts(events, trust.get_trusted_ids(settings.trusted_ids))
    findings = [finding for finding in _list_head_findings(status) if finding.key in keys]
    # `mergeable` is null again whenever the base moves.
    has_unknown_conflict = status.pull.get("mergeable") is None and status.conflict.key in keys
    findings += [status.conflict] * has_unknown_conflict
    if not (findings or feedback):
        return RunResult(RunOutcome.SKIPPED, "its findings no longer apply")
    if not run.notes.is_restarted and _count_rounds(pull, settings) >= MAX_ROUNDS:
        return RunResult(
            RunOutcome.BLOCKED,
            f"This still needs work after {MAX_ROUNDS} rounds, so the rest is left to a person. "
            f"With `{settings.blocked_label}` removed, a new failure or comment starts more.",
        )
    if refusal := responder.check_push_target(run, pull):
        return refusal
    answerable = [event for event in events if event.key in feedback]
    run.update_notes(feedback=tuple((event.key, event.thread_id) for event in answerable))
    texts = {f"Problem {number}": item.fetch_text() for number, item in enumerate(findings, 1)}
    texts |= {f"Feedback {number}": text for number, text in enumerate(feedback.values(), 1)}
    branch, start_branch = f"autopilot/round-{run.uid[:8]}", pull.pull["head"]["ref"]
    return Brief(f"Follow up on {run.subject}", "worker_follow_up", texts, branch, start_branch)


def _count_rounds(pull: GitHubIssue, settings: IssueWorker) -> int:
    """Count the rounds since the owner's last feedback."""
    viewer_id = github.get_viewer()["id"]
    owner_times = [
        event.at
        for event in pull.comments + pull.reviews
        if event.actor == viewer_id and event.is_feedback
        if not markup.has_autopilot_marker(event.text)
    ]
    return responder.count_rounds(pull, settings, *owner_times)


STEPS = CodingSteps(lambda run, settings, pull: None, build_brief, responder.deliver_result)
POLLER = PullPoller("github:follow-up", _list_worker_rows, _queue_round)
