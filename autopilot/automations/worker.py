"""The issue worker: from a GitHub issue to a pull request that closes it."""

import re
from itertools import count

from autopilot.automations import coding, delivery, labels
from autopilot.automations.change_rules import get_size_label
from autopilot.automations.coding import Brief, CodingSteps
from autopilot.automations.progress import RunResult, SessionResumed
from autopilot.integrations import github
from autopilot.integrations.github import markup, trust
from autopilot.integrations.github.issues import GitHubIssue, IssueEvent
from autopilot.models.automation import AutomationRun, RunOutcome
from autopilot.models.automation_notes import LabelRole
from autopilot.models.github import PublishedPull
from autopilot.sessions.publishing import push
from autopilot.settings.automations import IssueWorker
from autopilot.system import git
from autopilot.utils.quoting import format_single_line


def get_skip_reason(run: AutomationRun, settings: IssueWorker, remote: GitHubIssue) -> str | None:
    branch_pattern = rf"autopilot/issue-{run.number}(-\d+)?"
    for pull in github.iter_items(f"/repos/{run.repo}/pulls"):
        is_same_repo = (pull["head"]["repo"] or {}).get("full_name", "").lower() == run.repo
        if is_same_repo and re.fullmatch(branch_pattern, pull["head"]["ref"]):
            return f"its pull request is open: {pull['html_url']}"
    return None


def build_brief(
    run: AutomationRun, settings: IssueWorker, remote: GitHubIssue
) -> Brief | RunResult:
    trusted_ids, at = trust.get_trusted_ids(settings.trusted_ids), run.authorised_at
    is_vouched = settings.vouch_for_strangers and remote.opening.actor not in trusted_ids
    title, body = trust.fetch_trusted_heading(remote, at, None if is_vouched else trusted_ids)
    texts = {"The issue": f"{title}\n\n{body}".strip()} if title or body else {}
    trusted_comments = trust.fetch_trusted_events(remote.comments, at, trusted_ids)
    comments = list(filter(_belongs_in_brief, trusted_comments))
    if (omitted_count := len(comments) - coding.MAX_TEXTS) > 0:
        texts["Left out"] = f"{omitted_count:,} earlier comments."
    for number, comment in enumerate(comments[-coding.MAX_TEXTS :], 1):
        author = comment.raw["user"]["login"]
        texts[f"Comment {number}, by {author}"] = markup.strip_hidden_text(comment.text)
    if not texts:
        return RunResult(
            RunOutcome.PUNTED,
            "The agent reads only text by trusted users, and this issue has none. A trusted user "
            "can describe the task in a comment, and hand the issue over again.",
            "`vouch_for_strangers: true` lets a label vouch for a stranger's text.",
        )
    run.update_notes(title=title)
    heading = f"Resolve {run.subject}" + (f": {title}" if title else "")
    return Brief(heading, "issue_worker", texts, _choose_branch(run, settings))


def _belongs_in_brief(comment: IssueEvent) -> bool:
    """Of Autopilot's comments, include only an alert's findings, which the person accepted."""
    is_findings = "\n<!-- autopilot findings:" in comment.text
    return is_findings or not markup.has_autopilot_marker(comment.text)


def _choose_branch(run: AutomationRun, settings: IssueWorker) -> str:
    """Return the first branch name that exists neither in the checkout nor on GitHub."""
    checkout, prefix = coding.require_checkout(settings, run.repo), f"autopilot/issue-{run.number}"
    return next(
        branch
        for branch in (prefix if number == 1 else f"{prefix}-{number}" for number in count(1))
        if not git.resolve_commit(checkout, f"refs/heads/{branch}")
        and not github.find_json(f"/repos/{run.repo}/branches/{github.quote_segment(branch)}")
    )


def deliver_result(run: AutomationRun, settings: IssueWorker) -> RunResult | SessionResumed:
    if isinstance(report := delivery.read_last_report(run), RunResult):
        return report
    title = report.title or run.notes.title or f"Resolve issue {run.number}"
    title = markup.sanitize_text(format_single_line(title, 200))
    if (change := delivery.build_checked_change(run, settings, title)) is None:
        reason = f"The agent changed nothing. It said: {report.summary}"
        return RunResult(RunOutcome.BLOCKED, reason)
    if not isinstance(change, delivery.Change):
        return change
    if interruption := delivery.check_authorisation(run):
        return interruption
    # `Closes` comes first, because an unclosed code fence in the summary would disable it.
    body = f"Closes #{run.number}\n\n🤖 {markup.sanitize_text(report.summary)}"
    proposal = push.PullRequestProposal(title, body, draft=False)
    try:
        pull = delivery.push_change(run, change, proposal=proposal).pull
    except github.NonFastForwardError:
        return RunResult(RunOutcome.SKIPPED, "another run pushed its branch first")
    assert pull
    PublishedPull.get_or_create(issue=run.issue_id, repo=run.repo, number=pull["number"])
    added = (LabelRole.AUTHORED, get_size_label(change.line_count))
    labels.update_labels(GitHubIssue(run.repo, pull["number"]), run.notes.labels, add=added)
    run.update_notes(done_label=LabelRole.IN_REVIEW)
    return RunResult(RunOutcome.DONE, f"The pull request is {pull['html_url']}")


# READY is removed so that it can be added again, and IN_REVIEW because it is obsolete.
STEPS = CodingSteps(
    get_skip_reason, build_brief, deliver_result, (LabelRole.READY, LabelRole.IN_REVIEW)
)
