"""`autopilot doctor`, and errors that prevent the daemon from running."""

from autopilot.agents.claude import executable
from autopilot.agents.protocol import Activity
from autopilot.maintenance import doctor
from autopilot.utils.wakeups import wake_daemon
from tests.support.fake_agent import add_issue, begin_turn
from tests.support.maintenance import get_doctor_failures, install_recording_program


def test_doctor_passes_a_valid_home_and_names_each_remedy(home):
    home.run_cli("setup")
    assert get_doctor_failures(home) == {}
    home.write_workstream("code", repo="nowhere")
    home.write_file("workstreams/bad.md", "---\nrepos: x\n---\n")
    (home.claude_config / ".claude.json").unlink()
    del home.env["ANTHROPIC_API_KEY"]
    failures = get_doctor_failures(home)
    assert "not a git repository" in failures["code"]
    assert "workstreams/bad.md:2" in failures["file"]
    assert "sign in" in failures["claude"]
    assert "claude auth login" in failures["sign-in"]
    home.run_cli("doctor", code=1)


def test_the_service_has_the_owners_path_and_spares_sessions(home):
    calls = install_recording_program(home, "systemctl")
    home.update_settings(claude="claude-of-this-test")
    home.run_cli("service", "install")
    unit = (home.user / ".config/systemd/user/autopilot.service").read_text()
    assert f'Environment="PATH={home.env["PATH"]}"' in unit
    assert "KillMode=process" in unit
    assert "ANTHROPIC" not in unit
    assert "--user restart autopilot.service" in calls()
    (later := home.root / "later").mkdir()
    (later / "claude-of-this-test").symlink_to(home.bin / "claude")
    home.env["PATH"] += f":{later}"
    assert "not on the service's PATH" in get_doctor_failures(home)["claude-of-this-test"]
    home.run_cli("service", "uninstall")
    assert home.run_json("service", "status")["installed"] is False


def test_doctor_names_what_only_this_shell_has(home):
    install_recording_program(home, "systemctl")
    home.env["https_proxy"] = "http://me:very-secret@127.0.0.1:1"
    home.run_cli("service", "install")
    unit = (home.user / ".config/systemd/user/autopilot.service").read_text()
    assert "HTTPS_PROXY" in unit and "very-secret" not in unit
    home.update_settings(linear_team="AP")
    home.env |= {"LINEAR_API_KEY": "a-dummy-key", "AUTOPILOT_MODEL": "opus"}
    failures = get_doctor_failures(home)
    assert "put it in .env" in failures["LINEAR_API_KEY"]
    assert "put `model` in autopilot.yaml" in failures["AUTOPILOT_MODEL"]


def test_doctor_names_a_session_at_a_dialog(home, fake_agents, monkeypatch):
    add_issue()
    begin_turn(fake_agents, "L1")
    monkeypatch.setattr(executable, "get_activity", lambda pid: Activity.WAITING)
    assert "answer it in `autopilot attach L1`" in [
        check.remedy for check in doctor.run_checks(quick=False)
    ]


def test_a_damaged_database_is_named_by_doctor_and_in_the_log(home):
    home.write_file(".state/autopilot.db", "not a database, " * 100)
    assert "restore a backup" in get_doctor_failures(home)["database"]
    home.run_cli("up", code=1)
    assert "cannot start: cannot use" in home.read_log()


def test_a_daemon_exits_when_a_newer_autopilot_migrates_its_database(home):
    daemon = home.start_daemon()
    home.run_sql("PRAGMA user_version = 9999")
    wake_daemon()
    daemon.wait(60)
    assert "migrated by a newer Autopilot" in home.read_log()


def test_a_broken_env_file_is_named(home):
    (home.path / ".env").write_bytes("LINEAR_API_KEY=x".encode("utf-16"))
    home.update_settings(linear_team="AP")
    assert ".env:1" in home.run_cli("init", code=1).stderr
