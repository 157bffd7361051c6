"""Helpers for the tests of the Linear mirror."""

from contextlib import contextmanager
from datetime import timedelta

from autopilot.core.issues import lifecycle
from autopilot.integrations.linear import client
from autopilot.integrations.linear.mirror import jobs
from autopilot.integrations.linear.mirror.exchange import push_changes
from autopilot.models import OWNER, db, receipts
from autopilot.models.mirror import Mirror
from autopilot.utils import clock, paths
from autopilot.utils.retry import RetryPolicy
from tests.fakes.linear import Linear


@contextmanager
def connect_linear(home, monkeypatch, **options):
    monkeypatch.setattr(client, "_QUERY_RETRY_POLICY", RetryPolicy.from_seconds(0, max_retries=3))
    monkeypatch.setattr(jobs, "_state", jobs._PollState())
    client._get_cached_client.cache_clear()
    home.write_workstream("customers")
    with Linear(**options) as linear:
        yield linear.connect_in_process(home)


def add_issue(title="Draft the note", description="", status="triage", **values):
    return lifecycle.create_issue(
        title, description, status=status, actor=OWNER, cause="test", **values
    )


def add_mirrored_issue(*arguments, **values):
    issue = add_issue(*arguments, **values)
    push_changes()
    return issue.reload_row()


def engine_moves(issue, *statuses):
    for status in statuses:
        assert lifecycle.move_issue(
            issue.reload_row(), status, cause="test", claimed=status == "working"
        )


def make_due(**ago):
    """Set every mirror's `checked_at` to the duration `ago` before now."""
    Mirror.update(checked_at=clock.now() - timedelta(**ago)).execute()


def lose_database():
    receipts.update_receipts()  # as a process does before it exits
    db.init(None)
    for file in paths.get_state_directory().glob("autopilot.db*"):
        file.unlink()
