"""Corrections, Routing edits, the search over items, and what the owner made of each filing."""

from typing import Any

SCHEMA = """
CREATE TABLE correction (
    id INTEGER PRIMARY KEY,
    state TEXT NOT NULL CHECK (state IN ('new', 'seen', 'settled', 'withdrawn')),
    since TEXT NOT NULL,
    at TEXT NOT NULL,
    name TEXT NOT NULL UNIQUE,
    what TEXT NOT NULL,
    decision_id INTEGER REFERENCES decision,
    issue_id INTEGER REFERENCES issue
) STRICT;

CREATE INDEX correction_state ON correction (state, at);

CREATE TABLE edit (
    id INTEGER PRIMARY KEY,
    state TEXT NOT NULL CHECK (state IN
        ('suggested', 'refused', 'applying', 'applied', 'undoing', 'undone')),
    since TEXT NOT NULL,
    at TEXT NOT NULL,
    origin TEXT NOT NULL,
    pattern TEXT NOT NULL,
    result TEXT NOT NULL,
    evidence TEXT NOT NULL,
    lines TEXT NOT NULL,
    sections TEXT NOT NULL
) STRICT;

CREATE INDEX edit_state ON edit (state, origin);

CREATE INDEX issue_url ON issue (url) WHERE url IS NOT NULL;

CREATE VIRTUAL TABLE item_words USING fts5 (
    subject, sender, url, body,
    content = decision, content_rowid = id, tokenize = 'porter unicode61 remove_diacritics 2'
);

INSERT INTO item_words (item_words) VALUES ('rebuild');

CREATE TRIGGER item_words_insert AFTER INSERT ON decision BEGIN
    INSERT INTO item_words (rowid, subject, sender, url, body)
    VALUES (new.id, new.subject, new.sender, new.url, new.body);
END;

CREATE TRIGGER item_words_update AFTER UPDATE OF subject, sender, url, body ON decision BEGIN
    INSERT INTO item_words (item_words, rowid, subject, sender, url, body)
    VALUES ('delete', old.id, old.subject, old.sender, old.url, old.body);
    INSERT INTO item_words (rowid, subject, sender, url, body)
    VALUES (new.id, new.subject, new.sender, new.url, new.body);
END;

CREATE TRIGGER item_words_delete AFTER DELETE ON decision BEGIN
    INSERT INTO item_words (item_words, rowid, subject, sender, url, body)
    VALUES ('delete', old.id, old.subject, old.sender, old.url, old.body);
END;

CREATE VIEW filing AS
SELECT decision_id, issue_id, at, filed_in, workstream, priority, moved, reprioritised, taken_up,
       duplicate, canceled AND (unwanted OR NOT (taken_up OR duplicate)) AS noise
FROM (
    SELECT d.id AS decision_id, i.id AS issue_id, d.at, d.workstream AS filed_in,
           i.workstream, i.priority,
           i.workstream IS NOT d.workstream AND EXISTS (
               SELECT 1 FROM history h INDEXED BY history_issue
               WHERE h.issue_id = i.id AND h.kind = 'workstream' AND h.actor = 'owner'
           ) AS moved,
           i.priority != coalesce(d.priority, 0) AND EXISTS (
               SELECT 1 FROM history h INDEXED BY history_issue
               WHERE h.issue_id = i.id AND h.kind = 'priority' AND h.actor = 'owner'
           ) AS reprioritised,
           EXISTS (
               SELECT 1 FROM history h INDEXED BY history_issue
               WHERE h.issue_id = i.id AND h.kind = 'issue' AND h.from_state IS NOT NULL
               AND (h.actor = 'owner' AND h.to_state NOT IN ('triage', 'backlog', 'canceled')
                    OR h.from_state IN ('triage', 'backlog') AND h.to_state = 'waiting')
           ) AS taken_up,
           i.status = 'canceled' AND (
               SELECT h.actor = 'owner' AND h.cause NOT LIKE '%another team%'
                      AND h.cause NOT LIKE '%by someone else'
               FROM history h INDEXED BY history_issue
               WHERE h.issue_id = i.id AND h.kind = 'issue' ORDER BY h.id DESC LIMIT 1
           ) AS canceled,
           json_extract(d.correction, '$.action') IS 'drop' AS unwanted,
           i.status = 'canceled' AND EXISTS (
               SELECT 1 FROM history h INDEXED BY history_issue
               WHERE h.issue_id = i.id AND h.kind = 'issue' AND h.actor = 'owner'
               AND h.to_state = 'canceled' AND h.cause LIKE '%duplicate%'
           ) OR EXISTS (
               SELECT 1 FROM issue twin
               WHERE twin.url = i.url AND twin.url != '' AND twin.id < i.id
               AND twin.signal IS NOT NULL AND twin.status != 'canceled'
               AND (twin.status != 'done' OR twin.since > i.created_at)
           ) AS duplicate
    FROM decision d JOIN issue i ON i.id = d.issue_id
    WHERE d.action = 'file'
);
"""


def up(migrator: Any, db: Any) -> None:
    for statement in SCHEMA.split(";\n\n"):
        db.execute_sql(statement)
