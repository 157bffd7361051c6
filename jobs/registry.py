"""The features that provide run handlers (`KINDS`) or loops (`LOOPS`).

To add one, import its `jobs` module here and list it in `_list_features`.
"""

from functools import cache
from types import ModuleType

from autopilot.core.runs.kinds import Loop, RunHandler
from autopilot.models.run import RunKind
lazy from autopilot.automations import jobs as automations
lazy from autopilot.control import jobs as control
lazy from autopilot.core.approvals import jobs as approvals
lazy from autopilot.core.health import jobs as health
lazy from autopilot.core.issues import jobs as issues
lazy from autopilot.core.notifications import jobs as notifications
lazy from autopilot.integrations.linear.mirror import jobs as linear_mirror
lazy from autopilot.jobs import housekeeping
lazy from autopilot.reconciler import jobs as reconciler
lazy from autopilot.sessions import jobs as sessions
lazy from autopilot.sessions.publishing import jobs as publishing
lazy from autopilot.sessions.snapshots import jobs as snapshots
lazy from autopilot.sessions.tasks import jobs as tasks
lazy from autopilot.signals import jobs as signals
lazy from autopilot.signals.schedules import jobs as schedules
lazy from autopilot.signals.watchers import jobs as watchers


def _list_features() -> list[ModuleType]:
    """Return the modules in the order in which `tick` steps their loops."""
    return [
        tasks,
        automations,
        signals,
        watchers,
        schedules,
        sessions,
        snapshots,
        approvals,
        publishing,
        reconciler,
        health,
        issues,
        linear_mirror,
        notifications,
        control,
        housekeeping,
    ]


@cache
def get_run_handlers() -> frozendict[RunKind, RunHandler]:
    handlers = [handler for module in _list_features() for handler in getattr(module, "KINDS", ())]
    return frozendict({handler.kind: handler for handler in handlers})


@cache
def get_loops() -> tuple[Loop, ...]:
    return tuple(loop for module in _list_features() for loop in getattr(module, "LOOPS", ()))
