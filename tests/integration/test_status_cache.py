"""`status` reads a cached summary of the home's files, and notices every change to them."""

import subprocess
import sys


def test_status_parses_no_settings_while_they_are_unchanged(home):
    home.write_file("schedules/weekly.md", "---\ncron: */5 8 * * 1\n---\nSummarize.\n")
    home.run_cli("status")
    command = [sys.executable, "-X", "importtime", "-m", "autopilot", "status"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "peewee" in imports
    assert [name for name in ("yaml", "msgspec", "croniter") if name in imports] == []


def test_status_follows_an_edit_a_deletion_and_a_variable(home):
    path = home.write_workstream("sales")
    assert home.run_json("status")["autonomy"] == {}
    path.write_text("---\nautostart: true\n---\n")
    assert home.run_json("status")["autonomy"] == {"sales": ["autostart"]}
    path.unlink()
    assert home.run_json("status")["autonomy"] == {}
    (problem,) = home.run_json("status", env=home.env | {"AUTOPILOT_PORT": "many"})["problems"]
    assert problem.startswith("AUTOPILOT_PORT")
    assert home.run_json("status")["problems"] == []
