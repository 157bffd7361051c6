"""Issues, sessions, runs, the history, and the views that users query."""

from typing import Any

SCHEMA = """
CREATE TABLE issue (
    id INTEGER PRIMARY KEY,
    uid TEXT NOT NULL UNIQUE,
    key TEXT NOT NULL COLLATE NOCASE UNIQUE,
    local_key TEXT NOT NULL COLLATE NOCASE UNIQUE,
    kind TEXT NOT NULL CHECK (kind IN ('ordinary', 'task', 'automation')),
    title TEXT NOT NULL,
    status TEXT NOT NULL CHECK (status IN
        ('triage', 'backlog', 'start', 'working', 'review', 'waiting', 'done', 'canceled')),
    since TEXT NOT NULL,
    claimed INTEGER NOT NULL CHECK (NOT claimed OR status = 'working'),
    workstream TEXT,
    priority INTEGER NOT NULL CHECK (priority BETWEEN 0 AND 4),
    rank INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    max_retries INTEGER NOT NULL,
    not_before TEXT,
    outcome TEXT,
    folder TEXT,
    model TEXT,
    signal TEXT,
    thread TEXT,
    url TEXT,
    created_at TEXT NOT NULL,
    options TEXT NOT NULL,
    description TEXT NOT NULL
) STRICT;

CREATE INDEX issue_queue ON issue (status, rank, created_at, key);

CREATE INDEX issue_recent ON issue (status, since);

CREATE INDEX issue_thread ON issue (thread) WHERE thread IS NOT NULL;

CREATE UNIQUE INDEX one_open_issue_per_thread ON issue (thread)
WHERE thread IS NOT NULL AND status NOT IN ('done', 'canceled');

CREATE TABLE link (
    id INTEGER PRIMARY KEY,
    issue_id INTEGER NOT NULL REFERENCES issue,
    kind TEXT NOT NULL,
    url TEXT NOT NULL,
    title TEXT NOT NULL,
    subtitle TEXT NOT NULL,
    UNIQUE (issue_id, url)
) STRICT;

CREATE TABLE blocker (
    id INTEGER PRIMARY KEY,
    issue_id INTEGER NOT NULL REFERENCES issue,
    blocked_by_id INTEGER REFERENCES issue CHECK (blocked_by_id != issue_id),
    outside TEXT,
    needs_done INTEGER NOT NULL,
    UNIQUE (issue_id, blocked_by_id)
) STRICT;

CREATE TABLE comment (
    id INTEGER PRIMARY KEY,
    uid TEXT NOT NULL UNIQUE,
    issue_id INTEGER NOT NULL REFERENCES issue,
    kind TEXT NOT NULL CHECK (kind IN
        ('instruction', 'news', 'nudge', 'briefing', 'note', 'remark')),
    state TEXT NOT NULL CHECK (state IN ('posted', 'waiting', 'sent', 'delivered', 'dropped')),
    since TEXT NOT NULL,
    author TEXT NOT NULL,
    once TEXT,
    at TEXT NOT NULL,
    body TEXT NOT NULL,
    UNIQUE (issue_id, once)
) STRICT;

CREATE INDEX comment_state ON comment (state, issue_id);

CREATE TABLE workspace (
    id INTEGER PRIMARY KEY,
    issue_id INTEGER NOT NULL REFERENCES issue,
    state TEXT NOT NULL CHECK (state IN ('preparing', 'ready', 'leaving', 'removed', 'kept')),
    since TEXT NOT NULL,
    kind TEXT NOT NULL CHECK (kind IN ('issue', 'folder', 'worktree', 'task')),
    workstream TEXT,
    root TEXT NOT NULL,
    path TEXT NOT NULL,
    files TEXT NOT NULL,
    branch TEXT,
    base TEXT
) STRICT;

CREATE INDEX workspace_state ON workspace (state);

CREATE INDEX workspace_issue ON workspace (issue_id);

CREATE UNIQUE INDEX one_workspace_per_issue ON workspace (issue_id)
WHERE state NOT IN ('removed', 'kept');

CREATE TABLE session (
    id INTEGER PRIMARY KEY,
    uid TEXT NOT NULL UNIQUE,
    issue_id INTEGER NOT NULL REFERENCES issue,
    workspace_id INTEGER NOT NULL REFERENCES workspace,
    state TEXT NOT NULL CHECK (state IN
        ('starting', 'running', 'idle', 'parked', 'closed', 'failed')),
    since TEXT NOT NULL,
    conversation TEXT,
    confinement TEXT NOT NULL,
    model TEXT,
    remote_url TEXT,
    deaths INTEGER NOT NULL,
    our_turn INTEGER NOT NULL,
    ending TEXT NOT NULL,
    prompted_at TEXT,
    stopped_at TEXT,
    heard REAL NOT NULL,
    transcript TEXT,
    progress TEXT NOT NULL,
    tokens INTEGER NOT NULL,
    usd REAL NOT NULL
) STRICT;

CREATE INDEX session_state ON session (state);

CREATE INDEX session_issue ON session (issue_id);

CREATE UNIQUE INDEX one_session_per_issue ON session (issue_id)
WHERE state NOT IN ('closed', 'failed');

CREATE TABLE event (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    at TEXT NOT NULL,
    session_uid TEXT NOT NULL,
    name TEXT NOT NULL,
    data TEXT NOT NULL
) STRICT;

CREATE TABLE watcher (
    id INTEGER PRIMARY KEY,
    issue_id INTEGER NOT NULL REFERENCES issue,
    state TEXT NOT NULL CHECK (state IN ('active', 'paused', 'expired', 'removed')),
    since TEXT NOT NULL,
    what TEXT NOT NULL,
    waiting INTEGER NOT NULL,
    every_seconds INTEGER NOT NULL,
    for_seconds INTEGER NOT NULL,
    expires_at TEXT,
    checked_at TEXT,
    reads TEXT NOT NULL,
    seen TEXT NOT NULL
) STRICT;

CREATE INDEX watcher_state ON watcher (state, issue_id);

CREATE UNIQUE INDEX one_watcher_per_issue ON watcher (issue_id)
WHERE state IN ('active', 'paused');

CREATE TABLE decision (
    id INTEGER PRIMARY KEY,
    at TEXT NOT NULL,
    state TEXT NOT NULL CHECK (state IN
        ('pending', 'filed', 'appended', 'dropped', 'confirmed', 'corrected')),
    since TEXT NOT NULL,
    signal TEXT NOT NULL,
    item_id TEXT NOT NULL,
    thread TEXT NOT NULL,
    url TEXT NOT NULL,
    sender TEXT NOT NULL,
    subject TEXT NOT NULL,
    bad_answers INTEGER NOT NULL,
    action TEXT CHECK (action IN ('file', 'append', 'drop')),
    reason TEXT NOT NULL,
    workstream TEXT,
    priority INTEGER,
    routing TEXT,
    correction TEXT NOT NULL,
    issue_id INTEGER REFERENCES issue,
    source TEXT NOT NULL,
    body TEXT NOT NULL,
    UNIQUE (signal, item_id)
) STRICT;

CREATE INDEX decision_state ON decision (state, signal);

CREATE INDEX decision_issue ON decision (issue_id);

CREATE INDEX decision_thread ON decision (thread);

CREATE INDEX decision_at ON decision (at);

CREATE TABLE approval (
    id INTEGER PRIMARY KEY,
    issue_id INTEGER NOT NULL REFERENCES issue,
    state TEXT NOT NULL CHECK (state IN ('requested', 'approved', 'used', 'declined', 'expired')),
    since TEXT NOT NULL,
    at TEXT NOT NULL,
    tool TEXT NOT NULL,
    digest TEXT NOT NULL,
    arguments TEXT NOT NULL,
    details TEXT NOT NULL
) STRICT;

CREATE INDEX approval_state ON approval (state, issue_id);

CREATE INDEX approval_issue ON approval (issue_id);

CREATE UNIQUE INDEX one_approval_per_call ON approval (issue_id, digest)
WHERE state IN ('requested', 'approved');

CREATE TABLE hold (
    id INTEGER PRIMARY KEY,
    state TEXT NOT NULL CHECK (state IN ('active', 'probing', 'ended')),
    since TEXT NOT NULL,
    reason TEXT NOT NULL,
    model TEXT NOT NULL,
    holds_default INTEGER NOT NULL,
    detail TEXT NOT NULL,
    began_at TEXT NOT NULL,
    until TEXT,
    strikes INTEGER NOT NULL
) STRICT;

CREATE INDEX hold_state ON hold (state);

CREATE UNIQUE INDEX one_hold_per_reason ON hold (reason, model) WHERE state != 'ended';

CREATE TABLE cost (
    id INTEGER PRIMARY KEY,
    at TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    issue_id INTEGER REFERENCES issue,
    run_id INTEGER,
    tokens INTEGER NOT NULL,
    usd REAL NOT NULL
) STRICT;

CREATE INDEX cost_at ON cost (at, usd);

CREATE INDEX cost_issue ON cost (issue_id);

CREATE TABLE run (
    id INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('queued', 'running', 'succeeded', 'failed', 'skipped')),
    since TEXT NOT NULL,
    issue_id INTEGER REFERENCES issue,
    arguments TEXT NOT NULL,
    started_at TEXT,
    result TEXT NOT NULL
) STRICT;

CREATE INDEX run_state ON run (state);

CREATE INDEX run_job ON run (kind, name);

CREATE UNIQUE INDEX one_run_per_job ON run (kind, name) WHERE state IN ('queued', 'running');

CREATE TABLE job (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    state TEXT NOT NULL CHECK (state IN ('healthy', 'failing', 'reported')),
    since TEXT NOT NULL,
    cursor TEXT NOT NULL,
    last_run_at TEXT,
    last_success_at TEXT,
    failures INTEGER NOT NULL,
    failing_seconds REAL NOT NULL,
    failed_awake REAL,
    error TEXT NOT NULL
) STRICT;

CREATE INDEX job_state ON job (state);

CREATE TABLE history (
    id INTEGER PRIMARY KEY,
    at TEXT NOT NULL,
    kind TEXT NOT NULL,
    subject_id INTEGER NOT NULL,
    issue_id INTEGER REFERENCES issue,
    name TEXT,
    from_state TEXT,
    to_state TEXT,
    actor TEXT NOT NULL CHECK (actor != ''),
    cause TEXT NOT NULL CHECK (cause != '')
) STRICT;

CREATE INDEX history_issue ON history (issue_id, kind, at, to_state);

CREATE INDEX history_kind ON history (kind);

CREATE INDEX history_at ON history (at);

CREATE TRIGGER history_is_never_changed BEFORE UPDATE ON history
BEGIN SELECT RAISE(ABORT, 'history is append-only'); END;

CREATE TRIGGER history_is_never_deleted BEFORE DELETE ON history
BEGIN SELECT RAISE(ABORT, 'history is append-only'); END;

CREATE VIEW issue_status AS
SELECT key, title, status, workstream, priority, since, kind, outcome, signal, url, created_at
FROM issue;

CREATE VIEW state_history AS
SELECT h.at, h.kind, coalesce(i.key, h.name) AS key, h.from_state, h.to_state, h.actor, h.cause,
       h.id
FROM history h LEFT JOIN issue i ON i.id = h.issue_id;

CREATE VIEW time_in_status AS
SELECT i.key, h.to_state AS status, round(86400 * sum(
    julianday(coalesce(
        (SELECT n.at FROM history n INDEXED BY history_issue
         WHERE n.issue_id = h.issue_id AND n.kind = 'issue' AND n.id > h.id
         ORDER BY n.id LIMIT 1),
        'now')) - julianday(h.at)), 3) AS seconds
FROM issue i JOIN history h ON h.issue_id = i.id AND h.kind = 'issue'
GROUP BY i.key, h.to_state;

CREATE VIEW decision_log AS
SELECT d.at, d.signal, d.subject, d.url, d.state, d.reason, d.workstream, d.priority, i.key,
       d.sender, d.action
FROM decision d LEFT JOIN issue i ON i.id = d.issue_id;

CREATE VIEW spend AS
SELECT date(c.at, 'localtime') AS day, c.kind,
       iif(c.kind = 'session', i.key, c.name) AS name, sum(c.tokens) AS tokens, sum(c.usd) AS usd
FROM cost c LEFT JOIN issue i ON i.id = c.issue_id
GROUP BY 1, 2, 3;
"""


def up(migrator: Any, db: Any) -> None:
    for statement in SCHEMA.split(";\n\n"):
        db.execute_sql(statement)
