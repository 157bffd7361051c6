"""An issue follows what happens in its thread, and starts only if the owner has started it."""

from datetime import timedelta

import pytest

from autopilot.core.issues import lifecycle
from autopilot.core.runs.queue import perform_now
from autopilot.models import OWNER
from autopilot.reconciler.passes import run_pass
from autopilot.signals import jobs
from autopilot.signals.watchers import management
from autopilot.utils import clock
from tests.support import triage
from tests.support.fake_agent import complete_turn

DAY = timedelta(days=1)
ASKS, REPLIES, MERGES = {}, {"by": "owner"}, {"closed": "done"}


class Thread:
    """One conversation, read by a command or by the model with tools."""

    def __init__(self, home, model, kind):
        self.home, self.model, self.kind, self.count = home, model, kind, 0
        if kind == "command":
            self.feed = triage.Feed(home, window_cap="99d")
        else:
            tools = "tools: mcp__chat__list_messages\nwindow_cap: 99d"
            home.write_file("signals/feed.md", f"---\n{tools}\n---")
        self.receive_turns()

    def receive_turns(self, *turns):
        """Run the signal once over `turns`, and return the issue's status."""
        items = []
        for turn in turns:
            self.count += 1
            defaults = {"id": f"m{self.count}", "subject": f"Turn {self.count}", "thread": "t"}
            items.append(defaults | turn)
        if self.kind == "command":
            for item in items:
                self.feed.add_item(**item)
        else:
            verdict = {"action": "file", "workstream": "customers"}
            self.model.reply = lambda _: {"items": [verdict | item for item in items]}
        self.model.clock.shift(60)
        assert perform_now(jobs.SIGNAL, "feed", cause="test").state == "succeeded"
        return self.home.get_status("L1")


@pytest.fixture
def model(home, monkeypatch, time_machine):
    time_machine.move_to(clock.now().timestamp(), tick=False)
    home.write_workstream("customers")
    quick_model = triage.QuickModel(monkeypatch)
    quick_model.clock = time_machine
    return quick_model


@pytest.fixture(params=["command", "tools"])
def thread(request, home, model):
    return Thread(home, model, request.param)


def expire_watchers(model, after):
    model.clock.shift(after)
    return [run.result for run in triage.run_due_jobs() if run.kind == "watcher"]


def test_the_answer_to_a_reply_starts_only_an_issue_that_the_owner_started(thread):
    turns = (ASKS, REPLIES, ASKS, REPLIES)
    assert [thread.receive_turns(turn) for turn in turns] == [
        "triage",
        "waiting",
        "triage",
        "waiting",
    ]
    lifecycle.move_as_owner("L1", "review", "test")
    assert [thread.receive_turns(turn) for turn in (REPLIES, ASKS)] == ["waiting", "start"]
    lifecycle.move_as_owner("L1", "backlog", "test")
    assert [thread.receive_turns(turn) for turn in (REPLIES, ASKS, MERGES)] == [
        "waiting",
        "triage",
        "done",
    ]


def test_a_reply_that_gets_no_answer_comes_back_for_review_and_starts_nothing(home, model):
    thread = Thread(home, model, "command")
    thread.receive_turns(ASKS, REPLIES)
    assert expire_watchers(model, 10 * DAY) == []
    thread.receive_turns(REPLIES)
    assert expire_watchers(model, 10 * DAY) == []
    assert (expire_watchers(model, 5 * DAY), home.get_status("L1")) == (["expired"], "review")
    assert len(model.prompts) == 1
    assert thread.receive_turns(ASKS) == "triage"


@pytest.mark.parametrize(
    ("turns", "status"),
    [
        ((ASKS, REPLIES), "waiting"),
        ((ASKS, REPLIES, ASKS), "start"),
        ((ASKS, MERGES), "done"),
        ((ASKS, MERGES, ASKS), "start"),
    ],
)
def test_of_turns_that_are_read_at_once_the_last_decides(home, thread, turns, status):
    home.write_workstream("customers", autostart=True)
    thread.receive_turns(*turns)
    started = home.run_sql("SELECT 1 FROM state_history WHERE to_state = 'start'")
    assert (home.get_status("L1"), bool(started)) == (status, status == "start")


def test_a_session_sleeps_through_what_the_owner_answered_and_hears_it_later(
    home, model, fake_agents
):
    thread = Thread(home, model, "command")
    thread.receive_turns(ASKS)
    lifecycle.move_as_owner("L1", "start", "test")
    complete_turn(fake_agents, "L1")
    assert thread.receive_turns({"body": "Which day?"}, REPLIES | {"body": "Tuesday?"}) == "waiting"
    run_pass()
    assert (fake_agents["L1"].inbox, home.get_status("L1")) == ([], "waiting")
    thread.receive_turns({"body": "Fine by me."})
    run_pass()
    (message,) = fake_agents["L1"].inbox
    assert [message.count(text) for text in ("Which day?", "Tuesday?", "by me")] == [1] * 3


def test_the_model_can_file_what_the_owner_wrote_and_end_a_ticket_by_its_own_id(home, model):
    thread = Thread(home, model, "tools")
    ticket = {"id": "ENG-1", "thread": None}
    assert thread.receive_turns(ticket | REPLIES) == "triage"
    assert thread.receive_turns(ticket | {"closed": "canceled", "action": "drop"}) == "canceled"


def test_a_signal_and_a_watcher_of_one_thread_are_shown_each_others_news(home, model):
    thread = Thread(home, model, "tools")
    thread.receive_turns(ASKS)
    management.set_watcher(lifecycle.require_issue("L1"), "an answer", waiting=True, actor=OWNER)

    def run_watcher(**answer):
        lifecycle.move_as_owner("L1", "waiting", "test")
        model.reply = lambda prompt: answer if "fingerprint" in prompt else {"items": []}
        expire_watchers(model, timedelta(minutes=31))
        return model.prompts[-1]

    run_watcher(fingerprint="1")
    thread.receive_turns({"snippet": "From the signal"})
    assert "From the signal" in run_watcher(fingerprint="2")
    assert "From the signal" not in run_watcher(
        fingerprint="3", news=True, summary="From the watcher"
    )
    thread.receive_turns()
    assert "From the watcher" in model.prompts[-1]
