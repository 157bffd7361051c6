"""Finding the tmux window for `attach`. A parked session is resumed first."""

from autopilot.models import Issue
from autopilot.models.session import SessionState, WorkspaceState
from autopilot.reconciler.passes import run_pass
from autopilot.sessions import failure_handling, jobs, launch, profile
from autopilot.sessions.workspaces import missing
from autopilot.system import tmux
from autopilot.utils import locks
from autopilot.utils.errors import AutopilotError


def get_or_resume_window(issue: Issue) -> tmux.Window:
    run_pass()
    with locks.acquire_lock(locks.PASS):
        session = launch.find_current_session(issue)
        if not session or (session.state == SessionState.PARKED and not launch.can_resume(session)):
            raise AutopilotError(f"{issue.key} has no session; run `autopilot start {issue.key}`")
        if session.state == SessionState.PARKED:
            if session.workspace.state == WorkspaceState.READY and missing.reset_if_missing(
                session.workspace
            ):
                jobs.prepare_or_report(session.workspace)
            try:
                launch.launch_session(
                    issue, session.workspace, profile.resolve_profile(issue), "the owner attached"
                )
            except AutopilotError:
                if (session := session.reload_row()).state == SessionState.STARTING:
                    failure_handling.park_session(session, "it could not be resumed")
                raise
        for window in tmux.list_windows():
            if window.session_uid == session.uid:
                return window
    raise AutopilotError(f"the window of {issue.key} has just closed; try again")
