"""Helpers for the tests of doctor, the service and notifications."""

from typing import override

from tests.fakes.server import HttpReply, LoopbackServer


class WebhookReceiver(LoopbackServer):
    def __init__(self):
        self.posts, self.refused, self.status = [], [], 200
        super().__init__()

    @override
    def handle(self, request):
        (self.posts if self.status == 200 else self.refused).append(request.json())
        return HttpReply(self.status, {})


def install_recording_program(home, name, then=""):
    """Install a program that logs its arguments and runs `then`. Return a log reader."""
    calls = home.root / f"{name}.calls"
    (home.bin / name).write_text(f'#!/bin/sh\necho "$@" >> {calls}\n{then}\n')
    (home.bin / name).chmod(0o755)
    return lambda: calls.read_text() if calls.exists() else ""


def get_doctor_failures(home):
    checks = home.run_json("doctor", code=None)
    return {
        check["name"]: f"{check['detail']}; {check['mend']}"
        for check in checks
        if not (check["ok"] or check["optional"])
    }
