"""The database as other processes use it."""

import shutil
import subprocess

import peewee as pw
import pytest

from autopilot.core.issues import conversation, lifecycle
from autopilot.models import OWNER, Issue, db, migrations
from autopilot.models.database import format_user_error
from tests.support.home import BIN


def add_issue(**values):
    return lifecycle.create_issue("Work", actor=OWNER, cause="test", **values)


def test_a_new_migration_runs_after_a_backup(home, monkeypatch):
    add_issue()
    db.init(None)
    directory = shutil.copytree(migrations.MIGRATIONS, home.root / "migrations")
    (directory / "9999_more.py").write_text(
        "def up(m, db):\n    db.execute_sql('CREATE TABLE more (a)')"
    )
    monkeypatch.setattr(migrations, "MIGRATIONS", directory)
    assert (Issue.select().count(), home.run_sql("SELECT * FROM more")) == (1, [])
    (backup,) = (home.path / ".state/backups").iterdir()
    query = "SELECT count(*) FROM issue; SELECT count(*) FROM sqlite_master WHERE name = 'more'"
    assert subprocess.check_output(["sqlite3", backup, query]).split() == [b"1", b"0"]


def test_a_newer_database_is_refused_untouched(home):
    home.add_issue("Work")
    home.run_sql("PRAGMA user_version = 999")
    before = (file := home.path / ".state/autopilot.db").read_bytes()
    assert "newer Autopilot" in home.run_cli("list", code=1).stderr
    assert file.read_bytes() == before


def test_commands_that_race_on_a_new_home_all_succeed(home):
    processes = [
        subprocess.Popen([BIN / "autopilot", "add", "Work"], env=home.env) for _ in range(5)
    ]
    assert [process.wait() for process in processes] == [0] * 5
    assert sorted(issue["key"] for issue in home.run_json("list")) == ["L1", "L2", "L3", "L4", "L5"]
    assert (home.path / ".state").stat().st_mode & 0o077 == 0


def test_a_full_disk_is_named_and_damages_nothing(home):
    issue = add_issue(status="review")
    db.execute_sql("PRAGMA max_page_count = 1")
    with pytest.raises(pw.OperationalError) as raised:
        conversation.add_instruction(issue, "x" * 90_000, cause="test")
    assert "disk is full" in format_user_error(raised.value)
    db.execute_sql("PRAGMA max_page_count = 1000000")
    assert (home.get_status("L1"), home.run_sql("PRAGMA integrity_check")) == ("review", [("ok",)])
    assert conversation.add_instruction(issue, "Again", cause="test")


def test_a_key_that_is_not_valid_text_is_only_unknown(home):
    assert "there is no issue" in home.run_cli("show", "\udcff", code=1).stderr
