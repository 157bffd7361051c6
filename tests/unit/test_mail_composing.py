"""No text injects a header, and the pure parts of mail setup and triage facts."""

import re
from contextlib import suppress
from email import message_from_bytes

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from autopilot.core.sources.outgoing_files import OutgoingFile
from autopilot.integrations.mail import facts, providers
from autopilot.integrations.mail.addresses import parse_recipient
from autopilot.integrations.mail.composing import Draft, serialize_draft
from autopilot.settings.signals import signals
from autopilot.utils.errors import AutopilotError

ENCODED_LINE_BREAK = "=?utf-8?q?a=0D=0ABcc:_eve@example.net?="
FRAGMENTS = [
    ENCODED_LINE_BREAK,
    "a@example.org",
    "Bcc: e@example.net",
    *'\r\n\x85\u2028 ,;<>"()\\é',
]
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=6).map("".join)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


@seeded
@given(texts)
@example(ENCODED_LINE_BREAK)
def test_no_subject_file_name_or_body_adds_a_header(text):
    line = "a" + "".join(filter(str.isprintable, text))  # the tools reject other characters
    draft = Draft(
        "mail",
        "id@x.org",
        (),
        "me@x.org",
        ("a@x.org",),
        (),
        line,
        text,
        attachments=(OutgoingFile(line, b""),),
    )
    message = message_from_bytes(serialize_draft(draft))
    assert [part["Bcc"] for part in message.walk()] == [None] * 3
    assert message.get_all("To") == ["a@x.org"]


@seeded
@given(texts)
@example("Name <a@example.org>")
def test_a_recipient_is_one_plain_address_or_an_error(text):
    with suppress(AutopilotError):
        assert re.fullmatch(r"[\w.]+@[\w.]+", parse_recipient(text))


@seeded
@given(st.text(st.characters(codec="ascii", exclude_characters='"()')))
@example("; dmarc=pass")
def test_text_that_the_sender_controls_is_no_authentication_result(text):
    value = f'mx.org; spf=none ({text}) smtp.mailfrom="{text}"@x.org; dmarc=fail'.encode()
    assert facts.parse_authentication_results(value) == {"spf": "none", "dmarc": "fail"}


class ScriptedPrompter:
    def __init__(self, answers):
        self.answers, self.output = list(answers), []

    def ask_text(self, label, default=None):
        return self.answers.pop(0) or default

    def ask_secret(self, variable_name, label):
        self.output.append(variable_name)

    def show_text(self, text):
        self.output.append(text)


@pytest.mark.parametrize(
    ("answers", "smtp_host", "auth", "expected_output"),
    [
        (["me@gmail.com", "", "id"], "smtp.gmail.com", "google", "Desktop app"),
        (["me@gmail.com", "password"], "smtp.gmail.com", "password", "MAIL_PASSWORD"),
        (["me@Hotmail.com", "id"], "smtp-mail.outlook.com", "microsoft", "http://localhost"),
        (
            ["me@corp.com", "microsoft", "id"],
            "smtp.office365.com",
            "microsoft",
            "App registrations",
        ),
        (["me@icloud.com"], "smtp.mail.me.com", "password", "MAIL_PASSWORD"),
    ],
)
def test_setup_derives_the_servers_from_the_address(
    monkeypatch, answers, smtp_host, auth, expected_output
):
    monkeypatch.setattr(type(signals), "load_all", lambda self: {})
    values = providers.ask_account_settings(prompter := ScriptedPrompter(answers))
    assert (values["smtp_host"], values["auth"], prompter.answers) == (smtp_host, auth, [])
    assert expected_output in prompter.output[0]
