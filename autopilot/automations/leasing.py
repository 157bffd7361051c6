"""Leases: GitHub comments whose header names the run that works on an issue or a pull request.

A lease is a convention and not a lock. Homes that read the same comments select the same holder.
"""

import logging
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from enum import StrEnum

from autopilot.integrations import github
from autopilot.integrations.github import trust
from autopilot.integrations.github.issues import GitHubIssue, filter_viewer_events
from autopilot.models.automation import AutomationRun, Lease
from autopilot.settings.automations import get_automation_kind
from autopilot.utils import clock, locks
from autopilot.utils.errors import AutopilotError

log = logging.getLogger(__name__)
RACE_SECONDS = 3  # the time for a concurrently posted lease to become visible
_HEADER = re.compile(
    r"<!-- autopilot-lease run=(?P<run>[\w-]+) expires=(?P<expires>[\w:.+-]+) "
    r"state=(?P<state>held|released|superseded) workflow=(?P<workflow>[\w-]+)"
    r"(?: event=(?P<event>[\w-]+))? -->",
    re.ASCII,
)


class LeaseState(StrEnum):
    HELD = "held"
    RELEASED = "released"
    SUPERSEDED = "superseded"


_STATE_DESCRIPTIONS = {
    LeaseState.HELD: "is working on this",
    LeaseState.RELEASED: "has finished here",
    LeaseState.SUPERSEDED: "has left this to another run",
}


@dataclass(frozen=True)
class LeaseHeader:
    run: str
    expires: datetime
    state: LeaseState
    workflow: str
    event: str | None = None

    def __str__(self) -> str:
        expires = self.expires.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")
        event = f" event={self.event}" if self.event else ""
        return (
            f"<!-- autopilot-lease run={self.run} expires={expires} state={self.state} "
            f"workflow={self.workflow}{event} -->"
        )

    def is_live(self, now: datetime) -> bool:
        return self.state == LeaseState.HELD and self.expires > now


@dataclass(frozen=True)
class PostedLease:
    at: datetime
    comment_id: int
    header: LeaseHeader

    @property
    def order(self) -> tuple[datetime, int]:
        return self.at, self.comment_id


def parse_header(body: str) -> LeaseHeader | None:
    """Return the header at the start of `body`, or None if it is absent or invalid."""
    if not (match := _HEADER.match(body)):
        return None
    try:
        expires = datetime.fromisoformat(match["expires"])
        if not expires.tzinfo:
            return None
        expires = expires.astimezone(UTC)
    except ValueError, OverflowError:
        return None
    state = LeaseState(match["state"])
    return LeaseHeader(match["run"], expires, state, match["workflow"], match["event"])


def get_conflict_reason(
    leases: list[PostedLease], requested: LeaseHeader, now: datetime
) -> str | None:
    """Return why `requested.run` may not hold the lease, or None."""
    existing = _find_lease(leases, requested.run)
    if existing and existing.header.state != LeaseState.HELD:
        return f"its lease was {existing.header.state}"
    for lease in leases:
        if (other := lease.header).run == requested.run:
            continue
        # A lease that expired, for example during system sleep, loses its precedence.
        precedes = not existing or not existing.header.is_live(now) or lease.order < existing.order
        if other.is_live(now) and precedes:
            return f"run {other.run} holds the lease"
        is_same_event = (other.workflow, other.event) == (requested.workflow, requested.event)
        if other.state == LeaseState.RELEASED and is_same_event:
            return f"run {other.run} has handled this event"
    return None


def acquire_lease(run: AutomationRun, minutes: int) -> str | None:
    """Acquire the lease for `minutes`, or return why that is impossible. Idempotent."""
    leases, header = _fetch_leases(run), _build_header(run, minutes)
    if conflict := get_conflict_reason(leases, header, clock.now()):
        return conflict
    if not _find_lease(leases, run.uid):
        notice = "".join(
            f" It takes over from run {expired.header.run}." for expired in _list_expired(leases)
        )
        path = f"{GitHubIssue(run.repo, run.number).path}/comments"
        github.post_json(path, body=_format_comment(header, notice))
        run.update_notes(takeover_notice=notice)
    time.sleep(RACE_SECONDS)
    leases = _fetch_leases(run)
    if conflict := _get_loss_reason(run, leases):
        return conflict
    for expired in _list_expired(leases):
        if expired.header.run != run.uid:
            _edit_comment(run, expired, replace(expired.header, state=LeaseState.SUPERSEDED))
    posted = _find_lease(leases, run.uid)
    assert posted
    renew_at = posted.header.expires - timedelta(minutes=minutes / 2)
    Lease.get_or_create(run=run, defaults={"minutes": minutes, "renew_at": renew_at})
    return None


def fetch_loss_reason(run: AutomationRun) -> str | None:
    """Return why `run` no longer holds its lease, or None if it does."""
    return _get_loss_reason(run, _fetch_leases(run))


def release_lease(run: AutomationRun) -> None:
    """A run that lost the lease has not handled its event, so it writes `superseded`."""
    with locks.acquire_lock("leases"):
        leases = _fetch_leases(run)
        if (posted := _find_lease(leases, run.uid)) and posted.header.state == LeaseState.HELD:
            state = LeaseState.SUPERSEDED if _get_loss_reason(run, leases) else LeaseState.RELEASED
            header = replace(posted.header, state=state)
            _edit_comment(run, posted, header, run.notes.takeover_notice)
        Lease.delete().where(Lease.run == run).execute()


def renew_due_leases() -> None:
    for lease in list(Lease.select().where(Lease.renew_at <= clock.now())):
        try:
            with locks.acquire_lock("leases"):
                _renew_lease(lease)
        except AutopilotError as error:
            log.warning("cannot renew the lease on %s: %s", lease.run.subject, error)
            lease.update_fields(renew_at=clock.now() + timedelta(minutes=1))


def _renew_lease(lease: Lease) -> None:
    run, leases = lease.run, _fetch_leases(lease.run)
    if _get_loss_reason(run, leases) or not (posted := _find_lease(leases, run.uid)):
        lease.delete_instance()  # `scheduling.get_interruption` then ends the run
        return
    _edit_comment(run, posted, _build_header(run, lease.minutes), run.notes.takeover_notice)
    lease.update_fields(renew_at=clock.now() + timedelta(minutes=lease.minutes / 2))


def _fetch_leases(run: AutomationRun) -> list[PostedLease]:
    """Read only versions that the viewer wrote, so that others cannot forge or edit a header."""
    comments = filter_viewer_events(GitHubIssue(run.repo, run.number).comments)
    leases = []
    for comment, versions in zip(comments, trust.fetch_edit_histories(comments), strict=True):
        texts = [
            version.text for version in versions if version.editor == comment.actor and version.text
        ]
        if texts and (header := parse_header(texts[-1])):
            leases.append(PostedLease(comment.at, comment.raw["id"], header))
    return leases


def _find_lease(leases: Iterable[PostedLease], run_uid: str) -> PostedLease | None:
    return next((lease for lease in leases if lease.header.run == run_uid), None)


def _list_expired(leases: Iterable[PostedLease]) -> list[PostedLease]:
    held = (lease for lease in leases if lease.header.state == LeaseState.HELD)
    return [lease for lease in held if lease.header.expires <= clock.now()]


def _get_loss_reason(run: AutomationRun, leases: list[PostedLease]) -> str | None:
    if conflict := get_conflict_reason(leases, _build_header(run), clock.now()):
        return conflict
    return None if _find_lease(leases, run.uid) else "its lease comment was deleted"


def _build_header(run: AutomationRun, minutes: int = 0) -> LeaseHeader:
    expires = clock.now() + timedelta(minutes=minutes)
    event = run.uid if run.notes.is_restarted else run.event
    workflow = str(get_automation_kind(run.automation))
    return LeaseHeader(run.uid, expires, LeaseState.HELD, workflow, event)


def _format_comment(header: LeaseHeader, notice: str) -> str:
    description = _STATE_DESCRIPTIONS[header.state]
    return f"{header}\n🤖 Autopilot's {header.workflow} {description}.{notice}"


def _edit_comment(
    run: AutomationRun, lease: PostedLease, header: LeaseHeader, notice: str = ""
) -> None:
    path = f"/repos/{run.repo}/issues/comments/{lease.comment_id}"
    github.patch_json(path, body=_format_comment(header, notice))
