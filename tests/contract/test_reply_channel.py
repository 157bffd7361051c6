"""What every registered `ReplyChannel` guarantees."""

import pytest

from autopilot.core.issues import lifecycle
from autopilot.core.sources.replies import get_reply_channel
from autopilot.models import OWNER, Issue
from autopilot.settings.signals import signals
from autopilot.settings.source_registry import SOURCES
from autopilot.signals import execution
from autopilot.utils.errors import AutopilotError
from tests.support.services import SERVICES, SIGNAL_NAME
from tests.support.triage import QuickModel


@pytest.fixture(params=[name for name, entry in SOURCES.items() if entry.reply_channel_type])
def service(request, home, monkeypatch):
    QuickModel(monkeypatch)
    with SERVICES[request.param](home, monkeypatch) as running_service:
        yield running_service


@pytest.fixture
def issue(service):
    signal = signals.load_required(SIGNAL_NAME)
    execution.run_signal(signal)
    service.add_item("A question")
    execution.run_signal(signal)
    return Issue.get()


@pytest.fixture
def channel(issue):
    return get_reply_channel(issue)


def save_draft(channel, issue, body):
    draft = channel.compose_draft(issue, body)
    channel.save_draft(issue, draft)
    return draft


def test_composing_is_repeatable_and_names_a_recipient(channel, issue):
    draft = channel.compose_draft(issue, "Yes.")
    assert draft == channel.compose_draft(issue, "Yes.") != channel.compose_draft(issue, "No.")
    assert channel.build_envelope(draft)["to"]
    with pytest.raises(AutopilotError):
        channel.compose_draft(issue, " ")


def test_a_saved_draft_is_sent_once_and_can_then_be_found(service, channel, issue):
    save_draft(channel, issue, "Yes.")
    draft, sent_before_callback = save_draft(channel, issue, "Yes."), []
    assert channel.find_sent_message(draft) is None
    channel.send_draft(
        issue, draft, lambda: sent_before_callback.append(service.list_sent_bodies())
    )
    assert sent_before_callback == [[]]
    assert channel.find_sent_message(draft)
    with pytest.raises(AutopilotError):
        channel.send_draft(issue, draft, lambda: None)
    assert service.list_sent_bodies() == ["Yes."]


def test_nothing_is_sent_if_before_send_raises(service, channel, issue):
    def reject_send():
        raise AutopilotError("the approval was withdrawn")

    draft = save_draft(channel, issue, "Yes.")
    with pytest.raises(AutopilotError, match="withdrawn"):
        channel.send_draft(issue, draft, reject_send)
    assert (service.list_sent_bodies(), channel.find_sent_message(draft)) == ([], None)


def test_an_issue_without_items_has_no_channel(channel):
    manual_issue = lifecycle.create_issue("Typed in", actor=OWNER, cause="test")
    assert not channel.has_thread(manual_issue)
    with pytest.raises(AutopilotError, match="draft with the source's own tools"):
        get_reply_channel(manual_issue)
