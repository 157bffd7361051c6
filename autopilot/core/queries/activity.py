"""Item counts, corrections and spend per local day."""

from collections import Counter
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from autopilot.core.queries.decisions import IS_CORRECTED_SQL, RECENT_CHANGES_SQL
from autopilot.models import db
from autopilot.utils import clock

_DAY_SQL = """
    SELECT (SELECT count(*) FROM decision
            WHERE action IN ('file', 'append') AND at >= ?1 AND at < ?2) AS filed,
           (SELECT count(*) FROM decision
            WHERE action = 'drop' AND at >= ?1 AND at < ?2) AS dropped,
           (SELECT total(usd) FROM cost WHERE at >= ?1 AND at < ?2) AS usd"""
# A correction's time is that of the owner's last change, or else when it was recorded.
_CORRECTIONS_SQL = f"""
    SELECT coalesce(changed_at, d.since) FROM (
        SELECT id, max(at) AS changed_at FROM ({RECENT_CHANGES_SQL}
            UNION ALL SELECT id, NULL FROM decision INDEXED BY decision_corrected
            WHERE state = 'corrected' AND since >= ?1)
        GROUP BY id) changed CROSS JOIN decision d ON d.id = changed.id
    WHERE {IS_CORRECTED_SQL}"""


class DailyActivity(NamedTuple):
    day: date
    filed: int
    dropped: int
    corrected: int
    usd: float

    @property
    def seen(self) -> int:
        return self.filed + self.dropped


def query_daily_activity(day_count: int) -> list[DailyActivity]:
    """Return the last `day_count` days, oldest first and including today."""
    today = clock.now().astimezone().date()
    days = [today - timedelta(days=age) for age in reversed(range(day_count))]
    start = clock.format_timestamp(datetime.combine(days[0], time()))
    corrections = Counter(
        datetime.fromisoformat(timestamp).astimezone().date()
        for (timestamp,) in db.execute_sql(_CORRECTIONS_SQL, (start,))
    )
    return [_query_day(day, corrections[day]) for day in days]


def _query_day(day: date, correction_count: int) -> DailyActivity:
    bounds = (datetime.combine(day + timedelta(days=offset), time()) for offset in (0, 1))
    cursor = db.execute_sql(_DAY_SQL, tuple(map(clock.format_timestamp, bounds)))
    filed, dropped, usd = cursor.fetchone()
    return DailyActivity(day, filed, dropped, correction_count, usd)
