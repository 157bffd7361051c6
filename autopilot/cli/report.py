from dataclasses import asdict
from datetime import datetime

import click

from autopilot.cli.output import json_option, parse_time_option, print_json, print_text
lazy from autopilot.sessions.tasks.report import build_report, format_report


@click.command("report")
@click.option(
    "--since", type=parse_time_option, metavar="TIME", help="Start of the period. Default: 24h."
)
@json_option
def show_report(since: datetime | None, as_json: bool) -> None:
    """Show what finished, what it changed, what waits for you, and the spend.

    \b
    autopilot report
    autopilot report --since 3d
    """
    report = build_report(since)
    if as_json:
        print_json(asdict(report))
        return
    print_text(format_report(report))
    if any(issue.files for issue in report.finished + report.waiting):
        print_text("\n`autopilot diff KEY` shows the changed lines.")
