"""Routing accuracy, acceptance, time per status and spend for each workstream."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from autopilot.core.queries.rows import fetch_rows
from autopilot.models import db
from autopilot.models.issue import OPEN, IssueStatus
from autopilot.utils import clock

DEFAULT_PERIOD = timedelta(days=30)

_FILINGS_SQL = """
    SELECT filed_in AS workstream, count(*) AS filed,
           sum(moved OR reprioritised OR noise) AS corrected
    FROM filing WHERE at >= ? GROUP BY 1"""

# "approve" is stored as an instruction in state `posted` and is not a reply; a decline is one.
_BRIEFINGS_SQL = """
    SELECT workstream, count(*) AS issues, count(first) AS briefed, sum(replied) AS replied,
           sum(first IS NOT NULL AND status = 'done' AND NOT replied) AS accepted
    FROM (SELECT *, EXISTS (SELECT 1 FROM comment c WHERE c.issue_id = b.id
                            AND (c.kind = 'instruction' AND c.state != 'posted'
                                 OR c.once LIKE 'declined:%') AND c.id > b.first) AS replied
          FROM (SELECT id, workstream, status,
                       (SELECT min(c.id) FROM comment c WHERE c.issue_id = i.id
                        AND c.kind = 'briefing' AND i.kind = 'ordinary') AS first
                FROM issue i WHERE created_at >= ?) b)
    GROUP BY 1"""

# A message counts once, by the first of its versions.
_DRAFTS_SQL = """
    SELECT workstream, count(*) AS drafts_sent, sum(body = sent_body) AS drafts_unchanged
    FROM message_draft d JOIN issue i ON i.id = d.issue_id
    WHERE d.id IN (SELECT min(id) FROM message_draft WHERE sent_at >= ?
                   GROUP BY issue_id, tool, sent_at)
    GROUP BY 1"""

_SPEND_SQL = """
    SELECT workstream, sum(tokens) AS tokens, sum(usd) AS usd
    FROM cost c JOIN issue i ON i.id = c.issue_id WHERE c.at >= ? GROUP BY 1"""

_DURATIONS_SQL = """
    SELECT workstream, status, 86400 * sum(days) / count(DISTINCT id) AS seconds
    FROM (SELECT i.id, i.workstream, h.to_state AS status,
                 julianday(lead(h.at, 1, ?2) OVER (PARTITION BY i.id ORDER BY h.id))
                 - julianday(h.at) AS days
          FROM issue i CROSS JOIN history h INDEXED BY history_issue
          WHERE i.created_at >= ?1 AND h.issue_id = i.id AND h.kind = 'issue')
    GROUP BY 1, 2"""


class WorkstreamStats(NamedTuple):
    """`filed` and `corrected` belong to the workstream that a signal chose.

    The other fields belong to the issue's current workstream.
    """

    issues: int = 0
    filed: int = 0
    corrected: int = 0
    briefed: int = 0
    accepted: int = 0
    replied: int = 0
    drafts_sent: int = 0
    drafts_unchanged: int = 0
    tokens: int = 0
    usd: float = 0
    seconds: Mapping[IssueStatus, int] = frozendict()  # mean over the issues that had the status
    workstream: str | None = None


class Spend(NamedTuple):
    kind: str
    tokens: int
    usd: float


def query_workstream_stats(since: datetime | None = None) -> list[WorkstreamStats]:
    """Return one row per workstream, and last one for the issues without a workstream."""
    start = _format_period_start(since)
    totals: dict[str | None, dict[str, Any]] = defaultdict(lambda: {"seconds": {}})
    for sql in (_FILINGS_SQL, _BRIEFINGS_SQL, _DRAFTS_SQL, _SPEND_SQL):
        for columns in fetch_rows(dict[str, Any], sql, start):
            totals[columns["workstream"]] |= columns
    durations = db.execute_sql(_DURATIONS_SQL, (start, clock.format_timestamp(clock.now())))
    for workstream, status, seconds in durations:
        if status in OPEN:
            totals[workstream]["seconds"][IssueStatus(status)] = round(seconds)
    rows = (WorkstreamStats(**fields)._replace(workstream=name) for name, fields in totals.items())
    return sorted(rows, key=lambda row: (row.workstream is None, row.workstream))


def query_other_spend(since: datetime | None = None) -> list[Spend]:
    """Return the spend that belongs to no issue: signals, schedules and the dream."""
    sql = """SELECT kind, sum(tokens) AS tokens, sum(usd) AS usd FROM cost
             WHERE issue_id IS NULL AND at >= ? GROUP BY 1"""
    return fetch_rows(Spend, sql, _format_period_start(since))


def _format_period_start(since: datetime | None) -> str:
    return clock.format_timestamp(since or clock.now() - DEFAULT_PERIOD)
