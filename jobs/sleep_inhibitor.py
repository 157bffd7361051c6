"""Keeping a Mac on mains power awake while work runs or waits for a usage limit's reset."""

import os
import subprocess

from autopilot.core import holds
from autopilot.models import Issue, Run, Session
from autopilot.models.issue import IssueStatus
from autopilot.models.run import RunState
from autopilot.models.session import SessionState
from autopilot.policy.hold_reasons import HoldReason


def has_work() -> bool:
    if Session.filter(state=SessionState.RUNNING).exists():
        return True
    if Run.filter(state=RunState.RUNNING).exists():
        return True
    queued_issues = Issue.filter(
        Issue.claimed | (Issue.status == IssueStatus.START),
        status__in=(IssueStatus.START, IssueStatus.WORKING),
    )
    is_limited = any(hold.reason == HoldReason.USAGE_LIMIT for hold in holds.list_current_holds())
    return is_limited and bool(queued_issues.exists())


class SleepInhibitor:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def update_process(self) -> float:
        """Start or stop `caffeinate`, and return the seconds until the next check."""
        should_inhibit = has_work()
        if should_inhibit and not self._process:
            # -s applies only on mains power, and -w ends it when this process exits.
            self._process = subprocess.Popen(["caffeinate", "-s", "-w", str(os.getpid())])
        elif self._process and not should_inhibit:
            self._process.terminate()
            self._process.wait()
            self._process = None
        return 60
