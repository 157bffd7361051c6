"""Moving a renamed signal's cursor, items, issues and watchers to its new name."""

import copy
import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from autopilot.core.health import reporting
from autopilot.core.health.reporting import open_health_issue
from autopilot.core.issues import lifecycle
from autopilot.core.sources.cursors import (
    JOB_PREFIX,
    Rename,
    SignalCursor,
    find_renames,
    get_source_identity,
    load_all_cursors,
    load_cursor,
    save_cursor,
)
from autopilot.models import Decision, Issue, Job, Watcher, db
from autopilot.models.decision import DecisionState
from autopilot.models.decision_enums import DecisionAction
from autopilot.models.issue import IssueStatus
from autopilot.models.watcher import WATCHING
from autopilot.settings.signals import Signal, signals
from autopilot.utils import locks
from autopilot.utils.text import format_count

_REMOVED_THREAD = "health:removed:"


@contextmanager
def lock_signals(*names: str) -> Iterator[None]:
    """Block runs of these signals, which would store rows under a name that is being moved."""
    with ExitStack() as stack:
        for name in sorted(names):
            stack.enter_context(
                locks.acquire_lock(f"signal-{hashlib.sha256(name.encode()).hexdigest()}")
            )
        yield


def apply_renames() -> list[Rename]:
    applied = []
    while renames := find_renames():
        rename = renames[0]
        with lock_signals(rename.old_name, rename.signal.name), db.atomic():
            if rename in find_renames():
                _move_rows(rename.old_name, rename.signal)
                applied.append(rename)
    return applied


def has_file_changes() -> bool:
    return bool(find_renames() or _find_stale_identities() or _find_orphaned_items())


def apply_file_changes() -> str:
    """Handle renamed, edited and removed files, also of paused signals and digests."""
    renames = apply_renames()
    for signal in _find_stale_identities():
        with lock_signals(signal.name), db.atomic():
            if not find_renames() and signal in _find_stale_identities():
                save_cursor(signal, load_cursor(signal))
    for name in _find_orphaned_items():
        with lock_signals(name), db.atomic():
            if thread := _find_orphaned_items().get(name):
                _report_orphaned_items(name, thread)
    summaries = [f"{rename.old_name} is now {rename.signal.name}" for rename in renames]
    return ", ".join(summaries) or "no rename"


def _find_stale_identities() -> list[Signal]:
    cursors = load_all_cursors()
    return [
        signal
        for name, signal in signals.load_all().items()
        if name in cursors and cursors[name].identity != get_source_identity(signal)
    ]


def _move_rows(old_name: str, signal: Signal) -> None:
    old_job = Job.get(name=JOB_PREFIX + old_name)
    old_cursor, cursor = old_job.read_cursor(SignalCursor), load_cursor(signal)
    former_names = {old_name, *old_cursor.former_names, *cursor.former_names} - {signal.name}
    is_moved = Decision.signal == old_name
    if cursor.began:
        # `signal` has already run. It keeps its cursor, and triages again the items that were
        # dropped under `old_name`.
        is_moved &= (Decision.state == DecisionState.PENDING) | Decision.issue.is_null(False)
        if old_cursor.last_checked and old_cursor.last_checked < cursor.began:
            reporting.report_gap(signal.job, old_cursor.last_checked, cursor.began)
    else:
        cursor = old_cursor
    cursor.former_names = sorted(former_names)
    save_cursor(signal, cursor)
    old_job.write_cursor(None)

    known_ids = Decision.select(Decision.item_id).where(Decision.signal == signal.name)
    is_moved &= Decision.item_id.not_in(known_ids)
    Decision.update(signal=signal.name).where(is_moved).execute()
    for duplicate in list(Decision.filter(signal=old_name, state=DecisionState.PENDING)):
        reason = f"{signal.name} has the same item"
        duplicate.transition(
            DecisionState.DROPPED, cause=reason, action=DecisionAction.DROP, reason=reason
        )
    Issue.update(signal=signal.name).where(Issue.signal == old_name).execute()
    for watcher in list(Watcher.select().where(Watcher.state.in_(WATCHING))):
        if watcher.reads.signal == old_name:
            watcher.update_fields(reads=copy.replace(watcher.reads, signal=signal.name))
    prefix = f"{_REMOVED_THREAD}{old_name}:"
    for report in list(Issue.select().where(Issue.thread.between(prefix, prefix + "\uffff"))):
        if lifecycle.find_open_issue(str(report.thread)):
            lifecycle.move_issue(
                report, IssueStatus.DONE, cause=f"{signal.name} has taken over the items"
            )


def _find_orphaned_items() -> dict[str, str]:
    """Map each removed signal with unreported pending items to the thread for its report."""
    pending = db.execute_sql(
        "SELECT signal, max(id) FROM decision WHERE state = 'pending' GROUP BY signal"
    )
    threads = {
        name: f"{_REMOVED_THREAD}{name}:{last_id}"
        for name, last_id in pending.fetchall()
        if not signals.find_path(name)
    }
    return {
        name: thread for name, thread in threads.items() if not Issue.filter(thread=thread).exists()
    }


def _report_orphaned_items(name: str, thread: str) -> None:
    count = format_count(Decision.filter(signal=name, state=DecisionState.PENDING).count(), "item")
    open_health_issue(
        thread,
        f"{count} of {name} not judged",
        f"`signals/{name}.md` was removed with {count} fetched and not yet judged. To have them "
        "judged, restore the file, or add a signal that reads the same source.",
    )
