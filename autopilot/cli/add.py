import sys

import click

from autopilot.cli.confirmation import confirm_unguarded_tasks, yes_option
from autopilot.cli.issue_actions import print_issue_status
from autopilot.cli.output import json_option, print_json
from autopilot.core.issues.lifecycle import MAX_DESCRIPTION
from autopilot.core.queries.issues import summarize_issue
lazy from autopilot.sessions import layout
lazy from autopilot.sessions.tasks import creation, unread


@click.command("add")
@click.argument("prompt")
@click.option(
    "--workstream", help="Add it to this workstream. Without --dir, it finishes in Review."
)
@click.option(
    "--dir", "directory", metavar="DIRECTORY", help="Run it there as a task that finishes in Done."
)
@click.option(
    "--worktree",
    is_flag=True,
    help="With --dir: work on a branch of its own, which it can publish.",
)
@click.option("--triage", is_flag=True, help="File it without starting it.")
@click.option("--title", help="By default, the start of the prompt.")
@click.option("--id", "key", help="Its key: lower-case letters, digits and dashes.")
@click.option(
    "--priority",
    type=click.IntRange(0),
    help="1 urgent to 4 low. For a task, any number: the lowest runs first. Default: 10.",
)
@click.option("--agent", metavar="NAME", help="The agent for its session: claude, pi or codex.")
@click.option("--model", help="The model for its session.")
@click.option("--after", metavar="KEY", multiple=True, help="Wait until KEY is Done. Repeatable.")
@click.option("--max-retries", type=click.IntRange(0, 100), help="For a task. Default: 5.")
@click.option(
    "--skip-permissions/--no-skip-permissions",
    default=None,
    help="Run it without, or with, the guard and the sandbox. Overrides the settings.",
)
@yes_option
@json_option
def add_issue(
    prompt: str,
    workstream: str | None,
    directory: str | None,
    worktree: bool,
    triage: bool,
    title: str | None,
    key: str | None,
    priority: int | None,
    agent: str | None,
    model: str | None,
    after: tuple[str, ...],
    max_retries: int | None,
    skip_permissions: bool | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Add an issue or a task, and start it. If PROMPT is -, it is read from standard input.

    \b
    autopilot add "Draft the launch mail" --workstream customers
    autopilot add "Fix the login bug" --dir ~/app --id fix-login --priority 1
    autopilot add "Write the changelog" --dir ~/app --after fix-login
    """
    prompt = sys.stdin.read(MAX_DESCRIPTION + 1) if prompt == "-" else prompt
    if not prompt.strip():
        raise click.UsageError("the prompt is empty; describe the work")
    if directory == "":
        raise click.UsageError("--dir is empty; name a directory, or . for this one")
    if worktree and not directory:
        raise click.UsageError("--worktree needs --dir; name the repository")
    if not directory and (priority or 0) > 4:
        raise click.UsageError("without --dir, a priority is 1 (urgent) to 4 (low), or 0 for none")
    unread.reserve_keys(after)
    issue = creation.add_issue(
        prompt,
        workstream=workstream,
        directory=directory,
        worktree=worktree,
        triage=triage,
        title=title,
        key=key,
        priority=priority,
        agent=agent,
        model=model,
        after=after,
        skip_permissions=skip_permissions,
        max_retries=max_retries,
    )
    if issue.options.guard is False:
        confirm_unguarded_tasks(yes, "autopilot add")
    elif issue.directory and (reason := layout.get_commit_restriction(issue.directory)):
        click.echo(f"The session will edit files but cannot commit them: {reason}.", err=True)
    print_json(summarize_issue(issue)) if as_json else print_issue_status(issue)
