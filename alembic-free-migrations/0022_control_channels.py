"""Control channels, and the notification policy's columns."""

from typing import Any

_STATEMENTS = (
    """CREATE TABLE pairing (
        id INTEGER PRIMARY KEY,
        channel TEXT NOT NULL UNIQUE,
        account_id TEXT NOT NULL,
        account_name TEXT NOT NULL,
        chat_id TEXT NOT NULL,
        paired_at TEXT,
        code_digest TEXT NOT NULL,
        code_expires_at TEXT,
        cursor TEXT NOT NULL
    ) STRICT""",
    """CREATE TABLE control_command (
        id INTEGER PRIMARY KEY,
        channel TEXT NOT NULL,
        command_id TEXT NOT NULL,
        message_id TEXT NOT NULL,
        group_id TEXT NOT NULL,
        issue_id INTEGER REFERENCES issue,
        UNIQUE (channel, command_id)
    ) STRICT""",
    "CREATE INDEX control_command_message ON control_command (message_id)",
    "CREATE INDEX control_command_group ON control_command (group_id)",
    """CREATE TABLE control_message (
        id INTEGER PRIMARY KEY,
        uid TEXT NOT NULL UNIQUE,
        state TEXT NOT NULL CHECK (state IN ('pending', 'sent', 'failed')),
        since TEXT NOT NULL,
        channel TEXT NOT NULL,
        chat_id TEXT NOT NULL,
        message_id TEXT NOT NULL,
        issue_id INTEGER REFERENCES issue,
        approval_id INTEGER REFERENCES approval,
        content TEXT NOT NULL,
        created_history_id INTEGER NOT NULL,
        rendered_history_id INTEGER,
        rendered_digest TEXT NOT NULL
    ) STRICT""",
    "CREATE INDEX control_message_state ON control_message (state, channel)",
    "CREATE INDEX control_message_id ON control_message (message_id)",
    "CREATE INDEX control_message_live ON control_message (rendered_history_id)",
    "ALTER TABLE notification ADD COLUMN released_at TEXT",
    "ALTER TABLE notification ADD COLUMN awaits_chat INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE notification ADD COLUMN is_urgent INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE notification ADD COLUMN details TEXT NOT NULL DEFAULT '{}'",
    "UPDATE notification SET released_at = since WHERE attempts > 0",
    "CREATE INDEX notification_released ON notification (released_at)",
    "CREATE INDEX notification_chat ON notification (awaits_chat)",
)


def up(migrator: Any, db: Any) -> None:
    for statement in _STATEMENTS:
        db.execute_sql(statement)
