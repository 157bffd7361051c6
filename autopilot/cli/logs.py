import os

import click

from autopilot.utils import paths


@click.command("logs")
@click.option("-f", "--follow", is_flag=True, help="Print new lines as they are written.")
@click.option("-n", "--lines", type=click.IntRange(0), default=100, show_default=True)
def show_logs(follow: bool, lines: int) -> None:
    """Print the end of the log.

    \b
    autopilot logs -f
    """
    paths.ensure_state_directory()
    paths.get_log_path().touch()
    os.execvp(
        "tail", ["tail", "-n", str(lines), *(["-F"] if follow else []), str(paths.get_log_path())]
    )
