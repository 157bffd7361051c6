"""The notification channels. An address may contain a token, so no error includes one."""

import html
import os
import sys
from dataclasses import dataclass

lazy import httpx
lazy from apprise import Apprise, NotifyFormat

from autopilot.system import process
from autopilot.utils.errors import AutopilotError

_APPLESCRIPT = "on run a\ndisplay notification (item 2 of a) with title (item 1 of a)\nend run"


@dataclass(frozen=True)
class Message:
    event: str
    title: str
    body: str
    link: str | None
    id: str = ""  # the same in each attempt, so that a webhook can discard a duplicate

    @property
    def text(self) -> str:
        return "\n".join(filter(None, (self.body, self.link)))


def send_with_apprise(address: str, message: Message) -> None:
    service, scheme = Apprise(), address.partition(":")[0]
    if not service.add(address):
        raise AutopilotError(f"Apprise does not understand the {scheme} address in `notify`")
    text = message.text or message.title
    if not service.notify(text, message.title, body_format=NotifyFormat.TEXT):
        raise AutopilotError(f"{scheme} did not take the notification; check its address")


def send_to_webhook(address: str, message: Message) -> None:
    # Slack reads `text`, and would interpret `<!channel>` in it.
    text = html.escape(f"{message.title}\n{message.text}".strip(), quote=False)
    try:
        reply = httpx.post(address, json={"text": text, **vars(message)}, timeout=10)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise AutopilotError(f"webhook_url cannot be reached ({type(error).__name__})") from None
    if not reply.is_success:
        raise AutopilotError(f"webhook_url answered {reply.status_code}; check the address")


def send_to_desktop(message: Message) -> None:
    if sys.platform == "darwin":
        command = ["osascript", "-e", _APPLESCRIPT, "--", message.title, message.text]
    else:
        command = ["notify-send", "-a", "Autopilot", "--", message.title, html.escape(message.text)]
    if (result := process.run_command(command, timeout=10)).code:
        raise AutopilotError(f"{command[0]} failed: {result.get_tail(200)}")


def has_terminal() -> bool:
    return os.isatty(2)


def ring_bell(message: Message) -> None:
    os.write(2, b"\a")
