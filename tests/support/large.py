"""Fills a home with a long history, directly in SQL: 100,000 issues take seconds.

Issue n is `L{n}`, and they are spread evenly over the days up to now. Each has ten transitions,
three comments, a cost, and two decisions: its own and a dropped one. The newest are open, in the
statuses for which the engine starts nothing.
"""

import sqlite3
from contextlib import closing

WORKSTREAMS = ("customers", "engineering", "hiring", "finance")
_SQL = """
CREATE TEMP TABLE n AS
WITH RECURSIVE up(n) AS (SELECT 1 WHERE {count} UNION ALL SELECT n + 1 FROM up WHERE n < {count})
SELECT n, julianday('now') - 0.02 - {days} * ({count} - n) / {count}.0 AS day,
    CASE WHEN n > {count} - {open_issues}
         THEN json_extract('["review", "triage", "waiting", "backlog"]', '$[' || (n % 4) || ']')
         ELSE iif(n % 10, 'done', 'canceled') END AS status,
    json_extract('{workstreams}', '$[' || (n / 7 % 4) || ']') AS workstream,
    json_extract('["Renew", "Review", "Answer", "Fix", "Plan"]', '$[' || (n % 5) || ']')
    || json_extract('[" the invoice", " the contract", " the export"]', '$[' || (n % 3) || ']')
    || ' for account ' || (n * 7919 % 100003) AS title
FROM up;

CREATE TEMP TABLE step (step INTEGER PRIMARY KEY, old, new, actor, cause);
INSERT INTO step VALUES
    (0, NULL, 'triage', 'signal:mail', 'it asks for an answer'),
    (1, 'triage', 'start', 'owner', 'autopilot start'),
    (2, 'start', 'working', 'autopilot', 'a slot is free'),
    (3, 'working', 'review', 'session', 'the briefing is ready'),
    (4, 'review', 'start', 'owner', 'autopilot comment'),
    (5, 'start', 'working', 'autopilot', 'a slot is free'),
    (6, 'working', 'waiting', 'session', 'it waits for others'),
    (7, 'waiting', 'start', 'signal:mail', 'news from outside'),
    (8, 'start', 'working', 'autopilot', 'a slot is free'),
    (9, 'working', NULL, 'owner', 'autopilot move');

INSERT INTO issue (id, uid, key, local_key, kind, title, status, since, claimed, workstream,
    priority, rank, attempts, max_retries, signal, thread, url, created_at, options, description)
SELECT n, printf('00000000-0000-4000-8000-%012d', n), 'L' || n, 'L' || n, 'ordinary', title, status,
    strftime({stamp}, day + 0.009), 0, workstream, n / 3 % 5, iif(n / 3 % 5, n / 3 % 5, 10), 0, 5,
    'mail', 'thread-' || n, 'https://mail.example.com/' || n, strftime({stamp}, day), '{{}}',
    title || '. The sender asks for an answer this week, with the figures for last quarter.'
FROM n;

INSERT INTO history (at, kind, subject_id, issue_id, from_state, to_state, actor, cause)
SELECT strftime({stamp}, day + step * 0.001), 'issue', n, n, old, coalesce(new, status),
    actor, cause
FROM n CROSS JOIN step;

INSERT INTO comment (uid, issue_id, kind, state, since, author, at, body)
SELECT printf('00000000-0000-4000-800%d-%012d', step, n), n,
    iif(step = 4, 'instruction', 'briefing'), iif(step = 4, 'delivered', 'posted'),
    strftime({stamp}, day + step * 0.001), actor, strftime({stamp}, day + step * 0.001),
    iif(step = 4, 'Shorter, please.', '**Found** the figures. **Prepared** a draft. Send it?')
FROM n CROSS JOIN step WHERE step IN (3, 4, 6);

INSERT INTO cost (at, kind, name, issue_id, tokens, usd)
SELECT strftime({stamp}, day + 0.003), 'session', 'L' || n, n, 20000 + n % 9000,
    0.05 + n % 40 / 100.0
FROM n;

INSERT INTO decision (at, state, since, signal, item_id, thread, url, sender, subject, bad_answers,
    action, reason, workstream, priority, correction, issue_id, source, body)
SELECT strftime({stamp}, day), iif(n % 50 OR step, 'confirmed', 'corrected'),
    strftime({stamp}, day + 0.009), 'mail', n || '-' || step,
    iif(step, 'digest-', 'thread-') || n, 'https://mail.example.com/' || n,
    'sender' || (n % 500) || '@example.com', iif(step, 'Weekly digest ' || n, title), 0,
    iif(step, 'drop', 'file'), iif(step, 'A newsletter.', 'It asks for an answer.'),
    iif(step, NULL, workstream), iif(step, NULL, n / 3 % 5),
    iif(n % 50 OR step, '{{}}', '{{"action": "drop"}}'), iif(step, NULL, n), '{{}}', 'The text.'
FROM n CROSS JOIN step WHERE step < 2;
"""


def fill_large_home(home, count, *, open_issues=None, days=730):
    """The home must have no issues yet. By default a fifth are open, and 1,000 at most."""
    home.run_cli("list")  # creates the database
    script = _SQL.format(
        count=count,
        open_issues=min(count // 5, 1000) if open_issues is None else open_issues,
        days=days,
        stamp="'%Y-%m-%dT%H:%M:%fZ'",
        workstreams=str(list(WORKSTREAMS)).replace("'", '"'),
    )
    for name in WORKSTREAMS:
        home.write_workstream(name)
    with closing(sqlite3.connect(home.path / ".state/autopilot.db", timeout=30)) as connection:
        connection.executescript(
            "PRAGMA synchronous = off; PRAGMA cache_size = -200000;"
            f"BEGIN; {script} COMMIT; PRAGMA wal_checkpoint(truncate);"
        )
