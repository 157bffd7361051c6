"""The commands that move, comment on and attach to issues, and `pause` and `resume`."""

import os
import sys

import click

from autopilot.cli.output import print_text
from autopilot.core.issues import conversation, lifecycle, owner_actions
from autopilot.models import Issue, db
from autopilot.models.issue import IssueStatus
from autopilot.reconciler.offline_actions import stop_sessions_without_daemon, submit_comment
from autopilot.sessions.tasks import unread
from autopilot.utils import clock
from autopilot.utils.errors import AutopilotError
from autopilot.utils.wakeups import is_daemon_running
lazy from autopilot.core import holds, reversible_edits
lazy from autopilot.core.issues import snooze
lazy from autopilot.reconciler.attach import get_or_resume_window
lazy from autopilot.system import tmux


def print_issue_status(issue: Issue) -> None:
    print_text(f"{issue.key} is in {issue.status.capitalize()}.")
    if issue.status == IssueStatus.START and not is_daemon_running():
        click.echo("Autopilot is not running; `autopilot up` or `run` will work it.", err=True)


def _build_move_command(name: str, status: IssueStatus, summary: str) -> click.Command:
    @click.command(name, help=f"{summary}\n\n\b\nautopilot {name} L1")
    @click.argument("keys", metavar="KEY...", nargs=-1, required=True)
    def set_status(keys: tuple[str, ...]) -> None:
        unread.reserve_keys(keys)
        for issue in owner_actions.move_issues(keys, status, cause=f"autopilot {name}"):
            print_issue_status(issue)
        if status != IssueStatus.START:
            stop_sessions_without_daemon()

    return set_status


start_issues = _build_move_command("start", IssueStatus.START, "Queue an issue for a session.")
finish_issues = _build_move_command(
    "done", IssueStatus.DONE, "Close an issue. Unsaved work in its workspace is kept."
)
cancel_issues = _build_move_command(
    "cancel", IssueStatus.CANCELED, "Cancel an issue, and stop its session if it has one."
)


@click.command("retry")
@click.argument("key")
def retry_issue(key: str) -> None:
    """Queue a failed, blocked or canceled issue again, and reset its attempt count.

    \b
    autopilot retry fix-auth
    """
    print_issue_status(owner_actions.retry_issue(key, cause="autopilot retry"))


@click.command("comment", context_settings={"allow_interspersed_args": False})
@click.argument("key")
@click.argument("text")
def add_comment(key: str, text: str) -> None:
    """Send a message to an issue's session. If TEXT is -, it is read from standard input.

    \b
    autopilot comment L1 "Shorter, and offer Tuesday."
    """
    issue = lifecycle.require_issue(key)
    body = sys.stdin.read(conversation.MAX_COMMENT + 1) if text == "-" else text
    print_issue_status(issue := submit_comment(issue, body, cause="autopilot comment"))
    if not owner_actions.is_receiving_comments(issue):
        click.echo(f"No session reads it until `autopilot start {issue.key}`.", err=True)


@click.command("move")
@click.argument("keys", metavar="KEY...", nargs=-1, required=True)
@click.option("--status", help="triage, backlog, start, working, review, waiting, done, canceled.")
@click.option("--workstream", help="The name of a file in workstreams/.")
@click.option("--priority", type=click.IntRange(0, 4), help="1 urgent to 4 low, or 0 for none.")
def move_issues(
    keys: tuple[str, ...], status: str | None, workstream: str | None, priority: int | None
) -> None:
    """Change the status, workstream or priority of issues.

    \b
    autopilot move L1 L2 --workstream customers --priority 2
    """
    if status is None and workstream is None and priority is None:
        raise click.UsageError("give --status, --workstream or --priority")
    new_status = None if status is None else lifecycle.parse_status(status)
    with db.atomic():
        issues = [
            owner_actions.edit_issue(
                key,
                cause="autopilot move",
                status=new_status,
                workstream=workstream,
                priority=priority,
            )
            for key in keys
        ]
    for issue in issues:
        print_issue_status(issue)
    stop_sessions_without_daemon()


@click.command("snooze")
@click.argument("keys", metavar="KEY...", nargs=-1, required=True)
@click.option(
    "--until", required=True, metavar="TIME", help="3d, tomorrow, monday, 14:00, a date, or now."
)
def snooze_issues(keys: tuple[str, ...], until: str) -> None:
    """Hide issues from the board and `list` until TIME, or until they have news or move.

    \b
    autopilot snooze L1 L2 --until monday
    autopilot snooze L1 --until now
    """
    wake_time = None if until.strip().lower() == "now" else snooze.parse_wake_time(until)
    state = f"snoozed until {clock.format_local_time(wake_time)}" if wake_time else "not snoozed"
    for edit in reversible_edits.edit_issues(
        keys, cause="autopilot snooze", snoozed_until=wake_time
    ):
        print_text(f"{edit.key} is {state}.")


@click.command("attach")
@click.argument("key", required=False)
def attach_session(key: str | None) -> None:
    """Open an issue's session in this terminal, resuming it if it is parked. C-b d detaches.

    \b
    autopilot attach L1
    """
    issue = lifecycle.require_issue(key) if key else None
    if not sys.stdin.isatty():
        raise AutopilotError("attaching needs a terminal; `autopilot show` works without one")
    window = get_or_resume_window(issue) if issue else None
    if not tmux.list_windows():
        raise AutopilotError("no session is live; name an issue to resume its session")
    os.environ.pop("TMUX", None)  # sessions run on a separate tmux server, so nesting is safe
    os.execvp("tmux", tmux.build_attach_command(window))


@click.command("pause")
def pause_work() -> None:
    """Park running sessions, and start no session or model call until `resume`.

    \b
    autopilot pause
    """
    holds.pause_work("autopilot pause")
    print_text("Paused. Mail is still fetched and comments are kept.")
    stop_sessions_without_daemon()


@click.command("resume")
def resume_work() -> None:
    """End a pause, or retry immediately after a usage limit or an expired login.

    \b
    autopilot resume
    """
    holds.resume_work("autopilot resume")
    remaining = [f"Still {holds.describe_hold(hold)}." for hold in holds.list_displayed_holds()]
    print_text("\n".join(remaining) or "Resumed.")
