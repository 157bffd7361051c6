from autopilot.core.health.reporting import (
    clear_retired_jobs,
    close_recovered_issues,
    report_failures,
)
from autopilot.core.runs.kinds import Loop


def _review_job_health() -> float:
    clear_retired_jobs()
    report_failures()
    close_recovered_issues()
    return 60


LOOPS = (Loop("health", _review_job_health, min_interval_seconds=1),)
