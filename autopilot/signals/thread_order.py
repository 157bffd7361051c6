"""Queries on the order of a thread's items. Each reads a few index entries, never the thread.

A reply is ordered by its time, because Sent is read after the inbox. An ending is ordered by the
source's order, the row id, which puts it after the thanks that follow a merge.
"""

from autopilot.models import Decision, Issue, db
from autopilot.models.decision import DecisionState
from autopilot.models.decision_enums import Author

# SQLite uses an expression index or a partial index only if the query repeats its definition.
_ROLE = "iif(json_extract(source, '$.closed') IS NULL, json_extract(source, '$.by'), 'closed')"
_TIME = "coalesce(json_extract(source, '$.at'), '')"
_BY_ROLE = f"FROM decision INDEXED BY decision_thread_order WHERE thread = ? AND {_ROLE} = ?"
_LATEST_FIRST = f"ORDER BY {_TIME} DESC, id DESC"
_LAST_PENDING_REPLY_OR_ENDING = """
    SELECT id, thread, source FROM decision INDEXED BY decision_word
    WHERE thread = ? AND state = 'pending'
    AND (json_extract(source, '$.by') = 'owner' OR json_extract(source, '$.closed') IS NOT NULL)
    ORDER BY id DESC LIMIT 1"""
_EARLIER_ITEM_COUNT = 4  # per role


def is_last_turn(item: Decision) -> bool:
    """Whether no other person has written in the thread after `item`, a reply or an ending."""
    time = item.source.at
    if not time or item.source.closed:
        query = f"""SELECT 1 FROM decision INDEXED BY decision_thread
                    WHERE thread = ? AND id > ? AND {_ROLE} = 'person'"""
        return not _has_rows(query, item.thread, item.id)
    person = (item.thread, Author.PERSON)
    same_time = f"SELECT 1 {_BY_ROLE} AND {_TIME} = ? AND id > ?"
    return not (
        _has_rows(f"SELECT 1 {_BY_ROLE} AND {_TIME} > ?", *person, time)
        or _has_rows(same_time, *person, time, item.id)
        or _has_rows(same_time, *person, "", item.id)
    )


def is_handled(item: Decision) -> bool:
    """Whether the thread's last turn is a pending reply or ending that comes after `item`."""
    candidates = list(Decision.raw(_LAST_PENDING_REPLY_OR_ENDING, item.thread))
    if candidates:
        latest = f"SELECT id, thread, state, source {_BY_ROLE} {_LATEST_FIRST} LIMIT 1"
        replies = Decision.raw(latest, item.thread, Author.OWNER)
        candidates += [reply for reply in replies if reply.state == DecisionState.PENDING]
    return any(_is_before(item, turn) and is_last_turn(turn) for turn in candidates)


def get_earlier_bodies(item: Decision, issue: Issue) -> list[str]:
    """Return the bodies of the latest items of `issue` that are no later than `item`.

    A quotation of the whole thread is contained in the message that it answers, so a few suffice.
    """
    select, time = f"SELECT issue_id, body {_BY_ROLE}", item.source.at
    same_time = f"{select} AND {_TIME} = ? AND id < ? ORDER BY id DESC LIMIT ?"
    earlier_time = f"{select} AND {_TIME} < ? {_LATEST_FIRST} LIMIT ?"
    rows = []
    for role in (Author.PERSON, Author.OWNER):
        values = (item.thread, role, time)
        role_rows = db.execute_sql(same_time, (*values, item.id, _EARLIER_ITEM_COUNT)).fetchall()
        role_rows += db.execute_sql(earlier_time, (*values, _EARLIER_ITEM_COUNT - len(role_rows)))
        rows += role_rows
    return [body for issue_id, body in rows if issue_id == issue.id]


def _has_rows(query: str, *values: object) -> bool:
    return bool(db.execute_sql(f"{query} LIMIT 1", values).fetchall())


def _is_before(item: Decision, turn: Decision) -> bool:
    item_time, turn_time = item.source.at, turn.source.at
    if item_time and turn_time and item_time != turn_time and not turn.source.closed:
        return item_time < turn_time
    return bool(item.id < turn.id)
