import logging

import click

from autopilot.cli.output import format_age, json_option, print_json, print_table, print_text
from autopilot.maintenance.status_report import MirrorStatus, StatusReport, build_status_report
from autopilot.models.issue import STATUSES
from autopilot.utils.text import format_keys


@click.command("status")
@json_option
def show_status(as_json: bool) -> None:
    """Show the daemon, holds, sessions, jobs, broken files and pending writes to Linear.

    \b
    autopilot status --json
    """
    # The report lists broken files, so their warnings must not also reach stderr.
    logging.getLogger("autopilot").addHandler(logging.NullHandler())
    report = build_status_report()
    if as_json:
        extra_fields = {"linear": report.linear, "run": report.is_runner_active}
        print_json(report.engine._asdict() | extra_fields)
    else:
        _print_report(report)


def _print_report(report: StatusReport) -> None:
    engine = report.engine
    daemon = "running" if engine.running else "not running; `autopilot up` starts it"
    print_text(f"Autopilot is {daemon}. Home: {engine.home}")
    if report.is_runner_active:
        print_text("`autopilot run` is working the queue.")
    counts = [f"{engine.issues[status]} {status}" for status in STATUSES if status in engine.issues]
    print_text(f"Issues: {', '.join(counts) or 'none'}")
    for hold in engine.holds:
        print_text(hold.message[0].upper() + hold.message[1:])
    for name, grants in engine.autonomy.items():
        print_text(f"Beyond the default, {name} has: {', '.join(grants)}")
    for problem in engine.problems:
        print_text(f"Broken: {problem}")
    if mirror := report.linear:
        print_text(f"Linear: team {mirror.team}; {_format_pending_writes(mirror)}")
        for problem in mirror.problems:
            print_text(f"Linear: {problem}")
    if engine.sessions:
        print_text()
        print_table(
            ("session", "state", "since", "title"),
            ((row.key, row.state, format_age(row.since), row.title) for row in engine.sessions),
        )
    if engine.jobs:
        print_text()
        print_table(
            ("job", "health", "last run", "error"),
            ((job.name, job.state, format_age(job.last_run_at), job.error) for job in engine.jobs),
        )


def _format_pending_writes(mirror: MirrorStatus) -> str:
    if not mirror.waiting:
        return "no write waits"
    keys = format_keys(list(dict.fromkeys(write["key"] for write in mirror.waiting)))
    oldest = min(write["at"] for write in mirror.waiting)
    return f"writes wait for {keys}, the oldest from {format_age(oldest)}"
