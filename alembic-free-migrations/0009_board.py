"""Search, and the indexes that keep the board's pages flat in the number of issues."""

from typing import Any

INDEXES = (
    "CREATE INDEX issue_column ON issue (status, rank, since DESC)",
    "CREATE INDEX issue_workstream_column ON issue (workstream, status, rank, since DESC)",
    "CREATE INDEX issue_workstream_recent ON issue (workstream, status, since)",
    "CREATE INDEX decision_action ON decision (action)",
    "CREATE INDEX decision_by_state ON decision (state)",
    "CREATE INDEX decision_volume ON decision (action, at)",
    "CREATE INDEX decision_corrected ON decision (since) WHERE state = 'corrected'",
)
_WORDS = "key, local_key, title, description, workstream"
_OLD, _NEW = (f"{row}.id, {row}." + _WORDS.replace(" ", f" {row}.") for row in ("old", "new"))
_ADD = f"INSERT INTO issue_search (rowid, {_WORDS}) VALUES ({_NEW});"
_REMOVE = f"INSERT INTO issue_search (issue_search, rowid, {_WORDS}) VALUES ('delete', {_OLD});"
SEARCH = (
    f"""CREATE VIRTUAL TABLE issue_search USING fts5({_WORDS}, content = issue, content_rowid = id,
        columnsize = 0, tokenize = 'unicode61 remove_diacritics 2')""",
    "INSERT INTO issue_search (issue_search) VALUES ('rebuild')",
    f"CREATE TRIGGER issue_search_add AFTER INSERT ON issue BEGIN {_ADD} END",
    f"CREATE TRIGGER issue_search_remove AFTER DELETE ON issue BEGIN {_REMOVE} END",
    f"""CREATE TRIGGER issue_search_change AFTER UPDATE OF {_WORDS} ON issue
        BEGIN {_REMOVE} {_ADD} END""",
)


def up(migrator: Any, db: Any) -> None:
    for statement in (*INDEXES, *SEARCH):
        db.execute_sql(statement)
