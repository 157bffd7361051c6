"""Secrets are redacted from comments, history and the log."""

from autopilot.core.issues import conversation
from autopilot.models import Issue
from autopilot.settings import secrets
from tests.support.fake_agent import add_issue


def test_a_secret_in_an_error_reaches_no_comment_history_or_log(home):
    home.write_file(".env", "GH_TOKEN=very-secret-token")
    home.write_workstream("code", setup=f"cat {home.path}/.env; exit 1")
    key = home.add_issue("Do it", "--workstream", "code")
    home.run_cli("reconcile")
    output = (
        home.run_cli("show", key).stdout
        + home.run_cli("history").stdout
        + home.run_cli("logs").stdout
    )
    assert "GH_TOKEN=[secret]" in output
    assert "very-secret-token" not in output


def test_secrets_from_the_environment_or_in_an_address_reach_no_comment(home, monkeypatch):
    monkeypatch.setenv("POST", "pass/word one")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "another-secret")
    secrets.get_secret("POST")
    conversation.add_news(add_issue("triage"), "pass/word one, pass%2Fword%20one", source="watcher")
    conversation.post_comment(Issue.get(), "briefing", "another-secret")
    assert home.run_sql("SELECT body FROM comment") == [("[secret], [secret]",), ("[secret]",)]
