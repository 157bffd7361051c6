"""The answers to commands that only read: status, what waits, the report and an issue's files."""

from autopilot.control.composing import Chat, split_text
from autopilot.core.control.protocol import MAX_BUTTONS, MAX_FILE_BYTES
from autopilot.core.issues.files import FileOrigin
from autopilot.core.issues.links import get_issue_url
from autopilot.core.queries.status import JobState, get_engine_status
from autopilot.core.sources.outgoing_files import contains_secret
from autopilot.models import Issue
from autopilot.models.control import ControlMessage
from autopilot.models.control_values import MessageContent, SlowQuery
from autopilot.models.issue import CLOSED, IssueStatus
from autopilot.policy.secret_files import is_env_name, is_keystore_name
from autopilot.sessions import issue_files
from autopilot.sessions.tasks import report
from autopilot.settings.secrets import redact_secrets
from autopilot.utils import clock
from autopilot.utils.errors import AutopilotError
from autopilot.utils.quoting import format_single_line
from autopilot.utils.text import replace_surrogates

_MAX_SCANNED_FILES = 1000


def format_status() -> str:
    status = get_engine_status()
    counts = [
        f"{count:,} in {name.capitalize()}"
        for name, count in status.issues.items()
        if count and name not in CLOSED
    ]
    lines = [f"{', '.join(counts) or 'No issue is open'}."]
    lines += [f"On hold: {hold.message}" for hold in status.holds]
    lines += [f"{item.key} is {item.state}: {item.title}" for item in status.sessions]
    lines += [
        f"{job.name} fails: {job.error}"
        for job in status.jobs
        if job.state in (JobState.FAILING, JobState.REPORTED)
    ]
    return "\n".join(lines + status.problems)


def enqueue_waiting_issues(chat: Chat) -> None:
    """List Review before Triage, with a button that displays each issue."""
    waiting = Issue.select().where(
        Issue.status.in_((IssueStatus.REVIEW, IssueStatus.TRIAGE))
        & (Issue.snoozed_until.is_null() | (Issue.snoozed_until <= clock.now()))
    )
    order = (Issue.status == IssueStatus.TRIAGE, Issue.rank, Issue.id.desc())
    issues = list(waiting.order_by(*order).limit(MAX_BUTTONS))
    lines = [
        f"{issue.key} ({issue.outcome or issue.status}) {format_single_line(issue.title, 100)}"
        for issue in issues
    ]
    if omitted_count := waiting.count() - len(issues):
        lines.append(f"and {omitted_count:,} more")
    text = "\n".join(lines) or "Nothing waits for you."
    chat.enqueue_text(text, issue_ids=[issue.id for issue in issues])


def run_slow_query(row: ControlMessage) -> MessageContent:
    """Return the content for `row.content.query`. It runs git, so call it outside a transaction."""
    names: list[str] = []
    if row.content.query == SlowQuery.FILES and row.issue:
        files = issue_files.list_files(row.issue, _MAX_SCANNED_FILES)
        names = [file.name for file in files if file.origin == FileOrigin.SESSION]
        text = f"{row.issue.key}: the session wrote {'these files' if names else 'no files'}."
        if len(names) > MAX_BUTTONS:
            text += f" The first {MAX_BUTTONS} are here, and all at {get_issue_url(row.issue)}"
    else:
        text = report.format_report(report.build_report(), is_brief=True)
    limit = Chat(row.channel, row.chat_id).text_limit
    first_part, *other_parts = split_text(replace_surrogates(redact_secrets(text)), limit - 2)
    text = f"{first_part}\n…" if other_parts else first_part
    return MessageContent(text, file_names=tuple(names[:MAX_BUTTONS]))


def read_file(issue: Issue, name: str) -> bytes:
    """Return a file to upload. The chat service would store a secret, so one is refused."""
    if not (file := issue_files.open_file(issue, FileOrigin.SESSION, name)):
        raise AutopilotError(f"{name!r} no longer exists")
    with file:
        if len(content := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
            raise AutopilotError(f"{name!r} is over the limit of {MAX_FILE_BYTES:,} bytes")
    file_name = name.rpartition("/")[2]
    if is_env_name(file_name) or is_keystore_name(file_name) or contains_secret(content):
        raise AutopilotError(f"{name!r} contains a secret; open it at {get_issue_url(issue)}")
    return content
