"""A source needs one file and one registry line, and is imported only when it is used."""

import subprocess
import sys

import pytest

from autopilot.maintenance import doctor
from autopilot.models import Issue
from autopilot.settings.signals import signals
from autopilot.settings.source_registry import SOURCES, SourceRegistration
from autopilot.signals import execution
from tests.support.triage import QuickModel

# Prints the modules that a command imported.
LIST_IMPORTS = """
import atexit, sys
from autopilot.cli.main import main
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
main()
"""


@pytest.fixture
def notes(home, monkeypatch):
    registration = SourceRegistration(
        "tests.support", "notes_source:NotesSource", "notes_source:NotesSettings"
    )
    monkeypatch.setitem(SOURCES, "notes", registration)
    directory = home.root / "notes"
    settings = f"source: notes\ndirectory: {directory}\nmax_characters: 6"
    home.write_file("signals/desk.md", f"---\n{settings}\n---\n")
    return directory


def test_a_new_source_files_issues_with_its_own_settings(home, notes, monkeypatch):
    QuickModel(monkeypatch)
    notes.mkdir()
    (notes / "Call back.txt").write_text("Friday at noon")
    signal = signals.load_required("desk")
    results = [execution.run_signal(signal) for _ in range(3)]
    assert results[1:] == ["1 filed", "nothing new"]
    issue = Issue.get(title="Call back")
    assert "Friday" in issue.description and "noon" not in issue.description


@pytest.mark.parametrize(
    ("front_matter", "error"),
    [
        ("source: notes", "source: notes needs directory"),
        ("source: notes\ndirectory: a\nmax_characters: many", "a.md:4: max_characters:"),
        ("source: github\ndirectory: a", "directory has no effect here; add `source: notes`"),
    ],
)
def test_a_new_source_has_its_settings_validated(home, notes, front_matter, error):
    home.write_file("signals/a.md", f"---\n{front_matter}\n---\n")
    (problem,) = signals.list_problems()
    assert error in problem


def test_a_new_source_is_checked_by_doctor(notes):
    def get_check():
        return next(check for check in doctor.run_checks(False) if check.name == "signal:desk")

    failure = get_check()
    assert (failure.ok, failure.remedy) == (False, "create it")
    notes.mkdir()
    success = get_check()
    assert (success.ok, success.detail) == (True, "0 notes")


@pytest.mark.parametrize("command", ["status", "list"])
def test_a_read_only_command_imports_no_client_library(home, command):
    required_keys = {"imap": "host: 127.0.0.1\nuser: u\npassword_env: P", "command": "command: ls"}
    for name in SOURCES:
        settings = f"source: {name}\n{required_keys.get(name, '')}"
        home.write_file(f"signals/{name}.md", f"---\n{settings}\n---\n")
    assert list(signals.load_all()) == sorted(SOURCES)
    process = subprocess.run(
        [sys.executable, "-c", LIST_IMPORTS, command], env=home.env, capture_output=True, text=True
    )
    modules = set(process.stderr.split())
    assert process.returncode == 0 and "autopilot.cli.main" in modules
    assert modules & {"imapclient", "smtplib", "fast_mail_parser", "httpx"} == set()
    assert {f"{entry.package}.source" for entry in SOURCES.values()} & modules == set()
