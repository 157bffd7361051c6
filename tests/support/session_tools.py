"""Calling a session's MCP tools without the server."""

from pathlib import Path

import pytest

from autopilot.core.issues import lifecycle
from autopilot.jobs import one_shot
from autopilot.models import Session
from autopilot.reconciler.passes import run_pass
from autopilot.tools.caller import Caller
from autopilot.tools.server import TOOLS
from autopilot.utils.errors import AutopilotError
from tests.support.fake_agent import begin_turn


def call_tool(session_uid, name, *arguments, **options):
    return TOOLS[name](Caller.from_session_uid(session_uid), *arguments, **options)


def request_call(fake_agents, issue, tool, *arguments, prepare=lambda workspace: None, **options):
    """Run one turn in which the session calls `tool`, and return the session's workspace."""
    lifecycle.move_as_owner(issue.key, "start", "test")
    run_pass()
    one_shot.perform_workspace_runs()
    begin_turn(fake_agents, issue.key)
    session = Session.get(issue=issue)
    prepare(workspace := Path(session.workspace.path))
    with pytest.raises(AutopilotError, match="needs the owner's approval"):
        call_tool(session.uid, tool, *arguments, **options)
    fake_agents[issue.key].advance_phase()
    run_pass()
    assert issue.reload_row().outcome == "awaiting approval"
    return workspace
