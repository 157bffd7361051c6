from autopilot.core.issues.snooze import wake_due_issues
from autopilot.core.runs.kinds import Loop

LOOPS = (Loop("snooze", wake_due_issues, min_interval_seconds=1),)
