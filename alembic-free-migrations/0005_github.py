"""Alerts, the webhook's token, and the pull requests that issues have published."""

from typing import Any

SCHEMA = """
CREATE TABLE alert (
    id INTEGER PRIMARY KEY,
    uid TEXT NOT NULL,
    at TEXT NOT NULL,
    state TEXT NOT NULL CHECK (state IN
        ('received', 'investigating', 'filed', 'appended', 'dropped')),
    since TEXT NOT NULL,
    notification TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    event TEXT NOT NULL,
    not_before TEXT NOT NULL,
    tried_at TEXT,
    repo TEXT NOT NULL,
    number INTEGER,
    issue_id INTEGER REFERENCES issue,
    investigated INTEGER NOT NULL,
    failures INTEGER NOT NULL,
    findings TEXT NOT NULL,
    content TEXT NOT NULL
) STRICT;

CREATE INDEX alert_due ON alert (state, not_before);

CREATE INDEX alert_fingerprint ON alert (fingerprint, at);

CREATE INDEX alert_investigated ON alert (notification, investigated);

CREATE TABLE webhook_token (
    id INTEGER PRIMARY KEY CHECK (id = 1),
    digest TEXT NOT NULL
) STRICT;

CREATE TABLE published_pull (
    id INTEGER PRIMARY KEY,
    issue_id INTEGER NOT NULL REFERENCES issue,
    repo TEXT NOT NULL,
    number INTEGER NOT NULL,
    UNIQUE (issue_id, repo, number)
) STRICT
"""


def up(migrator: Any, db: Any) -> None:
    for statement in SCHEMA.split(";\n\n"):
        db.execute_sql(statement)
