"""The board's form actions, run in this process."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from bs4 import BeautifulSoup
from starlette.testclient import TestClient

from autopilot.core import holds
from autopilot.core.issues import lifecycle
from autopilot.models import Comment, Hold, Issue, db
from autopilot.utils import clock
from autopilot.web import address, app, routing
from tests.support.fake_agent import add_issue, complete_turn, get_statuses

ORIGIN = "http://127.0.0.1"


@pytest.fixture
def board(home, monkeypatch):
    client = TestClient(app.create_app(), base_url=ORIGIN, headers={"Origin": ORIGIN})
    client.get("/sign-in", params={"key": address.load_keys().secret}, follow_redirects=False)
    with ThreadPoolExecutor(1) as executor:  # a thread stays connected to its first database
        monkeypatch.setattr(routing, "_page_executor", executor)
        monkeypatch.setattr(routing, "_action_executor", executor)
        yield client
        executor.submit(db.close)


def get_form(board, button_text):
    """Return the action and the hidden fields of the form with that button on L1's page."""
    page = BeautifulSoup(board.get(f"{address.load_keys().base}/issues/L1").text, "html.parser")
    form = page.find("button", string=button_text).find_parent("form")
    return form["action"], {field["name"]: field["value"] for field in form("input", type="hidden")}


def submit_form(board, form, **values):
    action, hidden = form
    response = board.post(action, data=hidden | values, headers={"Accept": "application/json"})
    return response.json()["message"]


@pytest.mark.parametrize(
    ("button", "remaining"), [("Try now", "paused"), ("Resume", "usage limit")]
)
def test_a_banners_button_ends_only_its_own_hold(board, button, remaining):
    add_issue("triage")
    holds.pause_work("test")
    until = clock.now() + timedelta(hours=1)
    Hold.create_in_state("active", cause="test", reason="usage limit", until=until)
    assert submit_form(board, get_form(board, button)) == f"Still on hold: {remaining}."
    assert [hold.reason for hold in holds.list_current_holds()] == [remaining]


@pytest.mark.parametrize(
    ("button", "field", "table"), [("Send", "body", Comment), ("Save to Triage", "title", Issue)]
)
def test_a_repeated_post_takes_effect_once(board, time_machine, button, field, table):
    add_issue("triage")
    form, initial_count = get_form(board, button), table.select().count()
    message = submit_form(board, form, **{field: "Go on"})
    time_machine.move_to(clock.now() + timedelta(hours=1))
    assert submit_form(board, form, **{field: "Go on"}) == message
    assert table.select().count() == initial_count + 1
    submit_form(board, form, **{field: "Something else"})
    submit_form(board, get_form(board, button), **{field: "Go on"})
    assert table.select().count() == initial_count + 3


def test_a_post_without_a_token_is_a_repetition_only_for_a_moment(board, time_machine):
    add_issue("triage")
    form, counts = (get_form(board, "Send")[0], {}), []
    time_machine.move_to(clock.now(), tick=False)
    for seconds in (0, 1, 60):
        time_machine.shift(seconds)
        submit_form(board, form, body="Go on")
        counts.append(Comment.select().count())
    assert counts == [1, 1, 2]


@pytest.mark.parametrize("has_session", [False, True])
def test_a_reply_reaches_a_session_after_a_manual_move_to_working(board, fake_agents, has_session):
    add_issue("start" if has_session else "triage")
    if has_session:
        complete_turn(fake_agents, "L1")
    lifecycle.move_as_owner("L1", "working", "test")
    assert submit_form(board, get_form(board, "Send"), body="Go on") == "Sent."
    complete_turn(fake_agents, "L1")
    assert (get_statuses(), Comment.get(kind="instruction").state) == (["review"], "delivered")
