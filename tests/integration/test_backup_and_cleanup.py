"""Backups, log rotation and the permissions of a new home."""

import os
import time

from autopilot.jobs import cleanup


def test_a_home_that_any_command_makes_is_private(home):
    home.run_cli("list", env=home.env | {"AUTOPILOT_HOME": str(new := home.root / "new")})
    assert new.stat().st_mode & 0o077 == 0


def test_a_backup_is_a_home_without_its_secrets(home):
    home.write_workstream("mail")
    home.write_file(".env", "GH_TOKEN=very-secret")
    home.add_issue("Keep me", "--workstream", "mail")
    for name in ("failed-runs", "scripts/feed", ".state/attachments/1/menu.txt"):
        home.write_file(name, "Mine")
    result = home.run_cli("backup", home.root / "backups")
    copy = result.stdout.strip()
    assert result.stderr.endswith("not in the backup: scripts\n")
    assert os.listdir(f"{copy}/.state/attachments/1") == ["menu.txt"]
    restored = home.run_json("list", env=home.env | {"AUTOPILOT_HOME": copy})
    assert [issue["title"] for issue in restored] == ["Keep me"]
    assert sorted(os.listdir(copy)) == [".state", "autopilot.yaml", "failed-runs", "workstreams"]
    assert "itself backed up" in home.run_cli("backup", home.path / "workstreams", code=1).stderr


def test_logs_rotate_and_only_old_transcripts_are_removed(home, monkeypatch):
    monkeypatch.setattr(cleanup, "MAX_LOG_BYTES", 10)
    old, new = (home.write_file(f".state/transcripts/{name}.jsonl", "{}") for name in ("1", "2"))
    os.utime(old, (time.time() - 15 * 86400,) * 2)
    for number in range(5):
        home.write_file(".state/autopilot.log", f"the log, number {number}")
        cleanup.remove_stale_files()
    assert (old.exists(), new.exists()) == (False, True)
    kept = sorted(home.path.glob(".state/autopilot.log.*"))
    assert [file.read_text()[-1] for file in kept] == ["4", "3", "2"]
    assert sorted(home.run_json("clean")) == list(map(str, kept))
