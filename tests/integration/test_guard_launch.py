"""What a launch checks and offers: the sandbox probe, session links and Remote Control."""

import json
import runpy
import shlex
import shutil
import sys

import pytest

from autopilot.core.issues import lifecycle
from autopilot.integrations.linear.mirror.exchange import push_changes
from autopilot.models import ENGINE, Link, Session, db
from autopilot.reconciler.passes import run_pass
from autopilot.system import sandbox_probe
from autopilot.utils import paths
from tests.support.fake_agent import add_issue, begin_turn, complete_turn
from tests.support.home import ROOT
from tests.support.linear import add_mirrored_issue, connect_linear

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the probe is for bubblewrap")


def wrap_bwrap(home, *extra_arguments):
    """Put a wrapper of the real bubblewrap on PATH, and return the file that logs its calls."""
    real, log = shutil.which("bwrap", path="/usr/bin:/bin"), home.root / "bwrap-calls"
    script = f'#!/bin/sh\necho call >> {log}\nexec {real} {shlex.join(extra_arguments)} "$@"\n'
    (home.bin / "bwrap").write_text(script)
    (home.bin / "bwrap").chmod(0o755)
    return log


def block_nested_namespaces(home):
    """As on Ubuntu 25.10: bubblewrap starts, and its child cannot use a user namespace."""
    wrap_bwrap(home, "--unshare-user", "--disable-userns")


@linux_only
def test_a_sandbox_whose_second_stage_fails_stops_the_launch_with_the_remedy(
    home, fake_agents, monkeypatch
):
    (profiles := home.root / "apparmor.d").mkdir()
    (profiles / "bwrap-userns-restrict").touch()
    monkeypatch.setattr(sandbox_probe, "APPARMOR_DIRECTORY", profiles)
    block_nested_namespaces(home)
    add_issue()
    run_pass()
    (note,) = home.list_comments("L1", "note")
    assert fake_agents.launches == [] and home.get_status("L1") == "triage"
    assert f"apparmor_parser -R {profiles}/bwrap-userns-restrict" in note and "userns," in note

    wrap_bwrap(home)
    add_issue()
    run_pass()
    assert fake_agents.launches == ["L2"]


@linux_only
def test_doctor_reports_a_sandbox_whose_second_stage_fails(home):
    block_nested_namespaces(home)
    output = home.run_cli("doctor", code=1).stdout
    assert "the sandbox cannot run commands" in output and "AppArmor" in output


@linux_only
def test_a_working_sandbox_is_probed_once(home, fake_agents):
    log = wrap_bwrap(home)
    add_issue(), add_issue()
    run_pass()
    assert fake_agents.launches == ["L1", "L2"]
    assert log.read_text() == "call\n"


def test_only_an_unguarded_session_links_to_the_claude_app(home, fake_agents):
    home.write_workstream("code", guard=False)
    add_issue(workstream="code")
    complete_turn(fake_agents, "L1")
    assert Link.filter(Link.url.startswith("claude://resume?session=")).count() == 1
    home.write_workstream("code")
    run_pass()
    assert [link.url.partition("/issues/")[2] for link in Link.select()] == ["L1/screen"]


def test_the_upgrade_deletes_app_links_on_the_board_and_in_linear(home, monkeypatch):
    app_url, other_url = "claude://resume?session=0a1b", "https://example.org/plan"
    with connect_linear(home, monkeypatch) as linear:
        issue = add_mirrored_issue()
        lifecycle.add_link(issue, app_url, "Open", kind="session", actor=ENGINE)
        lifecycle.add_link(issue, other_url, "Plan", actor=ENGINE)
        push_changes()
        assert list(linear.list_attachments(issue.key)) == [app_url, other_url]
        (migration,) = ROOT.glob("alembic-free-migrations/*_unguarded_links.py")
        runpy.run_path(str(migration))["up"](None, db)
        push_changes()
        assert list(linear.list_attachments(issue.key)) == [other_url]
    assert not Link.filter(url=app_url).exists()


def test_turning_remote_control_off_relaunches_a_live_session_without_it(home, fake_agents):
    add_issue()
    begin_turn(fake_agents, "L1")
    directory = paths.ensure_session_directory(Session.get().uid)
    assert "--remote-control L1" in (directory / "launch.sh").read_text()
    home.update_settings(remote_control=False)
    run_pass()
    assert fake_agents.launches == ["L1", "L1"]
    assert "--remote-control" not in (directory / "launch.sh").read_text()
    assert json.loads((directory / "settings.json").read_text())["disableRemoteControl"] is True


def test_setup_says_that_remote_control_uploads_transcripts_until_it_is_off(home):
    assert "uploads their transcripts" in home.run_cli("setup").stdout
    home.run_cli("config", "set", "remote_control", "false")
    assert "transcripts" not in home.run_cli("setup").stdout
