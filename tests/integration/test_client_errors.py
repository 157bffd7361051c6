"""When an outside program or service fails, the error says what happened."""

import httpx
import pytest

from autopilot.agents.claude import executable, headless
from autopilot.integrations import github
from autopilot.integrations.mail import transport
from autopilot.integrations.mail.settings import ImapSettings
from autopilot.system import git
from autopilot.utils.errors import AutopilotError, OfflineError


def test_a_failed_git_command_is_named_and_not_its_settings(home):
    with pytest.raises(AutopilotError, match=r"^git log failed"):
        git.run_git(home.path, "-c", "user.name=owner", "log")


def test_what_claude_printed_keeps_its_lines(home):
    program = home.write_file(
        "broken", "#!/bin/sh\necho 'Cannot start'; echo 'Update it'; exit 1\n"
    )
    program.chmod(0o755)
    home.update_settings(claude=str(program))
    reply = headless.run_headless("", executable.Options(), cwd=home.path, timeout=60)
    assert reply.failure.text == "Cannot start\nUpdate it"


def test_a_network_error_with_no_words_is_named(home, monkeypatch):
    def time_out(*_, **__):
        raise httpx.PoolTimeout("")

    home.write_file(".env", "GH_TOKEN=dummy-token")
    monkeypatch.setattr(httpx.Client, "request", time_out)
    with pytest.raises(OfflineError, match="did not answer: PoolTimeout"):
        github.get_viewer()


@pytest.mark.parametrize(("name", "is_shown"), [("MAIL_PASSWORD", True), ("hunter2", False)])
def test_a_missing_password_is_named_unless_the_name_may_be_the_password(home, name, is_shown):
    account = ImapSettings(source="imap", host="127.0.0.1", user="owner", password_env=name)
    with (
        pytest.raises(AutopilotError, match="password is not set") as caught,
        transport.open_mailbox(account),
    ):
        pass
    assert (name in str(caught.value)) == is_shown
