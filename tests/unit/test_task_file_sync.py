"""Each task in a file becomes exactly one issue."""

import msgspec
import pytest

from autopilot.core.issues.lifecycle import move_as_owner, require_issue
from autopilot.models.issue_options import IssueOptions
from autopilot.sessions.tasks import file_sync
from autopilot.sessions.tasks.creation import add_issue
from autopilot.settings.task_problems import list_task_problems
from tests.support.task_files import format_task, list_queued_titles, write_task_file


def test_every_field_reaches_the_issue(home):
    text = """
        id: auth
        title: Fix #12 # the login
        priority: 0
        created_at: 2026-03-01T09:00:00Z
        working_dir: ~/
        skip_permissions: false
        prompt: |
          Two lines:
          --- and this is one.
        context_files:
          - docs/a.md
        model: sonnet
        max_retries: 0
        max_turns: 4
        flags: --effort low
        estimated_tokens: 5000
    """
    home.update_settings(skip_permissions=True)
    assert write_task_file(home, text) == []
    issue = require_issue("auth")
    assert (issue.title, issue.description) == ("Fix #12", "Two lines:\n--- and this is one.")
    assert (issue.kind, issue.directory, issue.model) == ("task", str(home.user), "sonnet")
    assert (issue.rank, issue.priority, issue.max_retries, issue.created_at.month) == (0, 0, 0, 3)
    extras = {"flags": ["--effort", "low"], "context_files": ["docs/a.md"], "max_turns": 4}
    assert issue.options == msgspec.convert(extras | {"guard": True}, IssueOptions)


def test_the_order_is_priority_then_age_then_id(home):
    then = "2026-01-01T00:00"
    unnamed = [f"later {n}" for n in range(12)]
    write_task_file(
        home,
        *map(format_task, unnamed),
        format_task("old b", id="b", created_at=then),
        format_task("old a", id="a", created_at=then),
        format_task("first", priority=2),
    )
    assert list_queued_titles() == ["first", "old a", "old b", *unnamed]


def test_a_task_without_an_id_runs_once_however_its_file_changes(home):
    write_task_file(home, format_task("Tidy up"))
    move_as_owner("L1", "done", "test")
    write_task_file(home, format_task("Something new"), format_task("Tidy up", priority=3))
    (home.path / "tasks/a.yaml").rename(home.path / "tasks.yml")
    assert file_sync.sync_task_files() == []
    (home.path / ".state/task-files.json").unlink()
    assert file_sync.sync_task_files() == []
    assert home.run_sql("SELECT title, status FROM issue") == [
        ("Tidy up", "done"),
        ("Something new", "start"),
    ]


def test_edits_apply_until_the_task_starts(home):
    write_task_file(
        home, format_task("Old words"), format_task("One", id="one"), format_task("Two", id="two")
    )
    move_as_owner("two", "working", "test")
    write_task_file(
        home,
        format_task("New words"),
        format_task("Uno", id="one", priority=1),
        format_task("Dos", id="two"),
    )
    assert home.run_sql("SELECT key, description, rank FROM issue ORDER BY id") == [
        ("L1", "New words", 10),
        ("one", "Uno", 1),
        ("two", "Two", 10),
    ]
    assert "came after this task started" in home.list_comments("two", "note")[0]


def test_a_task_that_leaves_its_file_is_canceled_until_it_returns(home):
    both = format_task("One", id="one"), format_task("Two", id="two")
    write_task_file(home, *both)
    move_as_owner("two", "canceled", "test")
    (home.path / "tasks/a.yaml").unlink()
    file_sync.sync_task_files()
    assert list_queued_titles() == []
    write_task_file(home, *both)
    assert (home.get_status("one"), home.get_status("two")) == ("start", "canceled")


def test_a_file_that_breaks_cancels_nothing(home):
    write_task_file(home, format_task("One"))
    assert write_task_file(home, "prompt: [")
    assert list_queued_titles() == ["One"]


@pytest.mark.parametrize(
    ("text", "report"),
    [
        (format_task("x", priorty=1), "a.yaml:6: unknown key 'priorty'; the nearest is 'priority'"),
        (format_task("x", priority="high"), "a.yaml:6: priority: 'high' does not fit"),
        (format_task("x", id="Not This"), "a.yaml:6: id: 'Not This' is not an id"),
        (
            format_task("x", flags="[--dangerously-skip-permissions]"),
            "write skip_permissions: true",
        ),
        (
            format_task("x", flags="--settings=/tmp/mine.json"),
            "a.yaml:6: flags: Autopilot cannot run",
        ),
        ("\nworking_dir: /tmp\n", "a.yaml:5: prompt is missing"),
        ("prompt: x\nworking_dir: app\n", "a.yaml:4: it needs `working_dir:` with a full path"),
        ("prompt: x\nworking_dir: ~nobody-at-all\n", "a.yaml:4: working_dir"),
        (format_task("x", context_files="a," * 101), "a.yaml:4: there are over 100 context_files"),
        (
            format_task("x", flags="--model " + "a" * 10_000),
            "a.yaml:6: flags: they are over the limit",
        ),
        (format_task("x", context_files='"a\\0b"'), "a.yaml:6: context_files:"),
        (format_task("x", created_at="9999-12-31T23:59-12:00"), "a.yaml:6: created_at:"),
        ("- prompt: x\n", "a.yaml:4: tasks are not a list"),
        ('prompt: "x\n', "a.yaml:4: found unexpected end"),
    ],
    ids=lambda text: text[-40:],
)
def test_a_malformed_file_is_reported_by_line_while_the_rest_are_queued(home, text, report):
    write_task_file(home, format_task("Fine"), name="b")
    (problem,) = write_task_file(home, format_task("Beside it"), text)
    assert report in problem
    assert (list_queued_titles(), list_task_problems()) == (["Fine"], [problem])


def test_a_task_waits_for_its_directory_while_other_tasks_are_queued(home):
    (problem,) = write_task_file(
        home, format_task("Here"), format_task("There", working_dir="~/new")
    )
    assert problem.startswith("tasks/a.yaml:4:") and "not a directory" in problem
    (home.user / "new").mkdir()
    assert (file_sync.sync_task_files(), list_queued_titles()) == ([], ["Here", "There"])


def test_an_id_belongs_to_one_task(home):
    add_issue("By hand", key="taken")
    write_task_file(home, format_task("First", id="same"), name="b")
    problems = write_task_file(
        home, format_task("Second", id="same"), format_task("Third", id="taken")
    )
    assert "b.yaml has the id same" in problems[0]
    assert "taken" in problems[1]
    move_as_owner("same", "done", "test")
    (home.path / "tasks/b.yaml").unlink()
    assert "another task has run as same" in file_sync.sync_task_files()[0]
    assert list_queued_titles() == ["By hand"]
