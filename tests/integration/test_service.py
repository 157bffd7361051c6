"""The login service and the sleep inhibitor, with fake system programs."""

import os
import plistlib
import sys
from pathlib import Path

from autopilot.cli import service as service_commands
from autopilot.jobs import cleanup
from autopilot.jobs.sleep_inhibitor import SleepInhibitor
from autopilot.maintenance import doctor
from autopilot.maintenance.service import Launchd
from autopilot.models import Run
from autopilot.system.service_paths import get_launchd_stderr_path
from tests.support.maintenance import (
    install_recording_program,
)


def test_a_mac_stays_awake_only_while_there_is_work(home):
    calls, inhibitor = (
        install_recording_program(home, "caffeinate", "exec sleep 600"),
        SleepInhibitor(),
    )
    inhibitor.update_process()
    run = Run.create_in_state("queued", cause="test", kind="signal", name="mail")
    run.transition("running", cause="test")
    inhibitor.update_process()
    inhibitor.update_process()
    assert home.wait_until(calls) == f"-s -w {os.getpid()}\n"
    process = inhibitor._process
    run.transition("succeeded", cause="test")
    inhibitor.update_process()
    assert process.poll() is not None


def test_a_service_that_cannot_start_is_not_left_installed(home):
    install_recording_program(home, "systemctl", "echo no bus; exit 1")
    assert "from cron" in home.run_cli("service", "install", code=1).stderr
    assert home.run_json("service", "status")["installed"] is False


def test_the_launch_agent_keeps_alive_with_the_owners_path(home):
    unloading = f"[ $(wc -l < {home.root}/launchctl.calls) != 2 ]"  # the first bootstrap fails
    calls = install_recording_program(home, "launchctl", unloading)
    (agent := Launchd()).install_definition()
    written = plistlib.loads(agent.file.read_bytes())
    assert (written["KeepAlive"], written["ProgramArguments"][-1]) == (True, "up")
    assert agent.read_environment()["PATH"] == home.env["PATH"]
    assert f"bootstrap gui/{os.getuid()} {agent.file}" in calls()


def test_the_launch_agent_is_not_throttled_and_keeps_a_bounded_stderr(home, monkeypatch):
    install_recording_program(home, "launchctl")
    (agent := Launchd()).install_definition()
    written = plistlib.loads(agent.file.read_bytes())
    assert written["ProcessType"] == "Interactive"
    assert written["SoftResourceLimits"]["NumberOfFiles"] > 256
    (stderr := Path(written["StandardErrorPath"])).write_text("Traceback " * 2)
    assert stderr.parent == home.path / ".state"
    monkeypatch.setattr(cleanup, "MAX_LOG_BYTES", 10)
    cleanup.remove_stale_files()
    assert stderr.read_text() == ""


def test_paths_that_macos_denies_to_a_service_are_named_with_the_remedy(home, monkeypatch, capsys):
    def get_service_checks():
        return [check for check in doctor.run_checks() if check.name == "service"]

    install_recording_program(home, "launchctl")
    monkeypatch.setattr(doctor, "get_service", Launchd)
    monkeypatch.setattr(service_commands, "get_service", Launchd)
    home.write_workstream("elsewhere", repo=str(home.user / "Documents-old/app"))
    assert get_service_checks() == []
    (home.user / "code").symlink_to(home.user / "Documents")
    home.write_workstream("code", repo=str(home.user / "code/app"))
    home.write_workstream("notes", folder=str(home.user / "desktop/notes"))
    (check,) = get_service_checks()
    assert ("/app," in check.detail, "desktop/notes" in check.detail) == (True, True)
    assert "Full Disk Access" in check.remedy and os.path.realpath(sys.executable) in check.remedy
    monkeypatch.setenv("AUTOPILOT_HOME", str(home.user / "Downloads/home"))
    service_commands.install_service()
    assert "Downloads/home; move it" in capsys.readouterr().err
    assert get_launchd_stderr_path().parent == home.user / "Library/Logs"
