from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from autopilot.cli.output import parse_time_option


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("lst", "Did you mean 'list'?"),
        ("--bogus", "No such option"),
        ("add -fix-the-list", "put -- before text that starts with a dash"),
        ("config gt", "'get'"),
        ("start", "Missing argument 'KEY...'. (see `autopilot start --help`)"),
        ("list --at tomorrow", "'tomorrow' is not a time"),
        ("history --kind isue", "'isue' is not a kind; use one of alert, approval,"),
    ],
)
def test_wrong_usage_is_one_line_with_a_remedy(home, arguments, expected):
    (line,) = home.run_cli(*arguments.split(), code=2).stderr.splitlines()
    assert expected in line


def test_a_known_kind_with_no_rows_is_no_error(home):
    assert home.run_json("history", "--kind", "Watcher") == []


def test_a_group_alone_shows_its_commands(home):
    assert "\nCommands:\n" in home.run_cli("config", code=2).stderr


def test_a_terminal_that_lacks_a_character_still_gets_the_table(home):
    home.add_issue("Work", "--triage")
    home.run_cli("done", "L1")
    output = home.run_cli("history", env=home.env | {"PYTHONIOENCODING": "latin-1"}).stdout
    assert "triage ? done" in output


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "mkdir x; cd x; rmdir ../x; autopilot add Go --dir .",
            "current directory has been deleted",
        ),
        ("touch f; AUTOPILOT_HOME=f autopilot list", "/f is a file"),
        ("autopilot add Go --triage && autopilot list >&- && echo quiet >&2", "quiet"),
    ],
)
def test_an_unusual_environment_is_reported_or_harmless(home, line, expected):
    home.program = "sh"
    (only,) = home.run_cli("-c", line, code=None).stderr.splitlines()
    assert expected in only


def test_today_begins_at_local_midnight(home, time_machine):
    time_machine.move_to(datetime(2027, 3, 28, 12, tzinfo=ZoneInfo("Europe/Berlin")))
    assert parse_time_option("Today").isoformat() == "2027-03-28T00:00:00+01:00"


def test_a_task_that_only_list_knows_yet_is_not_called_missing(home):
    home.write_file("tasks/one.yaml", f"id: one\nprompt: Go\nworking_dir: {home.user}\n")
    for command in ("show", "history"):
        assert "is in a task file" in home.run_cli(command, "one", code=1).stderr


def test_a_files_name_is_not_called_missing(home):
    home.write_workstream("sales")
    assert (
        "name it as sales" in home.run_cli("add", "Go", "--workstream", "sales.md", code=1).stderr
    )
