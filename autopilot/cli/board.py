import sys
lazy import webbrowser

import click
lazy import segno

from autopilot.cli.confirmation import reject_session_caller
from autopilot.cli.output import json_option, print_json, print_text
from autopilot.utils.errors import AutopilotError
from autopilot.utils.wakeups import is_daemon_running
from autopilot.web import address
lazy from autopilot.settings.config import get_config


@click.command("board")
@click.option("--no-open", is_flag=True, help="Only print the link.")
@click.option("--renew", is_flag=True, help="Invalidate the old link and sign out all browsers.")
@json_option
def open_board(no_open: bool, renew: bool, as_json: bool) -> None:
    """Print the board's sign-in link and open it. Anyone who has the link can act as you.

    With `board_url`, a terminal also shows the link as a QR code.

    \b
    autopilot board
    """
    reject_session_caller("sign in")
    if renew:
        address.rotate_keys()
    serving_port = address.get_serving_port()
    if not (port := serving_port or get_config().port):
        raise AutopilotError(f"the board is not being served; {_get_serving_remedy()}")
    keys = address.load_keys()
    link = address.build_sign_in_link(port, keys.secret)
    print_json({"url": link}) if as_json else print_text(link)
    if get_config().board_url and not as_json and sys.stdout.isatty():
        segno.make_qr(link).terminal(compact=True)
    if not serving_port:
        click.echo(f"The link works once the board is served; {_get_serving_remedy()}.", err=True)
    elif sys.stdout.isatty() and not (no_open or as_json):
        webbrowser.open(address.build_sign_in_link(port, keys.create_ticket()))


def _get_serving_remedy() -> str:
    if is_daemon_running():
        return "run `autopilot up` in place of `huey_consumer`"
    return "`autopilot up` starts it"
