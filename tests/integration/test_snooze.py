import random
from datetime import datetime, timedelta

import pytest

from autopilot.core.issues import conversation, lifecycle, snooze
from autopilot.core.queries.issues import query_history
from autopilot.models import OWNER
from autopilot.models.issue import IssueStatus
from autopilot.utils import clock
from autopilot.utils.errors import AutopilotError

THURSDAY_NOON = datetime(2027, 1, 7, 12).astimezone()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3d", "2027-01-10 12:00"),
        ("in 2 hours", "2027-01-07 14:00"),
        ("tomorrow", "2027-01-08 09:00"),
        ("Monday", "2027-01-11 09:00"),
        ("next week", "2027-01-11 09:00"),
        ("thu 2:30pm", "2027-01-14 14:30"),
        ("5pm", "2027-01-07 17:00"),
        ("08:00", "2027-01-08 08:00"),
        ("2027-01-31", "2027-01-31 09:00"),
        ("2027-01-31T10:15", "2027-01-31 10:15"),
    ],
)
def test_wake_times_are_parsed_in_local_time(monkeypatch, text, expected):
    monkeypatch.setattr(clock, "now", lambda: THURSDAY_NOON)
    assert clock.format_local_time(snooze.parse_wake_time(text)) == expected


def test_any_text_is_a_wake_time_or_a_user_error():
    generator = random.Random(18)
    parts = ["mon", "day", "at", " ", "9", "99", ":", "pm", "0001-01-01", "9999-12-31", "d", "t"]
    for _ in range(3000):
        text = "".join(generator.choices(parts, k=generator.randrange(5)))
        try:
            moment = snooze.parse_wake_time(text)
        except AutopilotError as error:
            assert "is not a time" in str(error)
        else:
            assert moment.tzinfo


def create_snoozed_issue(hours=1):
    issue = lifecycle.create_issue("Renew the contract", actor=OWNER, cause="test")
    snooze.snooze_issues([issue.key], clock.now() + timedelta(hours=hours), cause="test")
    return issue


def test_a_snooze_ends_at_its_time_on_news_and_on_a_move(home, monkeypatch):
    due, with_news, moved, later = (create_snoozed_issue(hours) for hours in (1, 9, 9, 9))
    conversation.add_news(with_news, "An answer", source="signal:mail")
    lifecycle.move_issue(moved, IssueStatus.BACKLOG, actor=OWNER, cause="test")
    in_two_hours = clock.now() + timedelta(hours=2)
    monkeypatch.setattr(clock, "now", lambda: in_two_hours)
    snooze.wake_due_issues()
    is_snoozed = [bool(row.reload_row().snoozed_until) for row in (due, with_news, moved, later)]
    assert is_snoozed == [False, False, False, True]
    assert [row.cause for row in query_history(due, "snooze")] == ["test", "the snooze ended"]
