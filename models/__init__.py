"""The tables and their state machines. The schema itself is in the migrations."""

from autopilot.models.approval import Approval
from autopilot.models.comment import Comment
from autopilot.models.database import db
from autopilot.models.decision import Decision
from autopilot.models.hold import Cost, Hold
from autopilot.models.issue import Blocker, Issue, Link
from autopilot.models.machine import ENGINE, OWNER, SESSION, History
from autopilot.models.run import Job, Run
from autopilot.models.session import Event, Session, Workspace
from autopilot.models.watcher import Watcher
lazy from autopilot.models.recovery import recover_database

db.on_replaced = lambda: recover_database()  # the lambda defers the import

__all__ = [
    "ENGINE",
    "OWNER",
    "SESSION",
    "Approval",
    "Blocker",
    "Comment",
    "Cost",
    "Decision",
    "Event",
    "History",
    "Hold",
    "Issue",
    "Job",
    "Link",
    "Run",
    "Session",
    "Watcher",
    "Workspace",
    "db",
]
