"""Registers the loop that follows the pull requests of open issues."""

from autopilot.core.runs.kinds import Loop
from autopilot.sessions.publishing import follow_up
from autopilot.sessions.publishing.polling import PullPoller

POLLER = PullPoller("github:merges", follow_up.list_followed_rows, follow_up.handle_status)
LOOPS = (Loop("merges", POLLER.poll_if_due, min_interval_seconds=1),)
