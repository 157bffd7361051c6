"""Records the start of a turn. The snapshot hook runs this module with the session's uid."""

import sys

from autopilot.models import Session
from autopilot.sessions.snapshots import boundaries
from autopilot.utils.errors import AutopilotError


def main(session_uid: str) -> None:
    workspace = Session.get(uid=session_uid).workspace
    is_pristine = boundaries.get_deferral_marker(workspace.issue).exists()
    try:
        boundaries.record_turn_start(workspace, is_pristine=is_pristine)
    except (AutopilotError, OSError) as error:
        sys.exit(f"No snapshot could be taken: {error}. Comment on the issue instead.")


if __name__ == "__main__":
    main(sys.argv[1])
