"""Hosted connectors, which the real Claude Code reaches through a stand-in for its proxy."""

import json
import re

import pytest

from tests.fakes.hosted_connectors import HostedConnector
from tests.fakes.model import structured_reply, text_reply, tool_call

SEARCH, SEND = "mcp__claude_ai_Gmail__search_threads", "mcp__claude_ai_Gmail__send_message"
NOTHING = structured_reply({"items": []})


@pytest.fixture
def signal(home):
    home.write_workstream("customers")
    home.write_file("signals/gmail.md", f"---\ntools: [{SEARCH}]\n---\nMail that needs an answer.")
    home.run_cli("signal", "gmail")


def build_result(byte_count):
    """One line of JSON whose last entry is the only one that matters."""
    filler = [{"subject": "A newsletter " * 7}] * (byte_count // 108)
    return json.dumps([*filler, {"subject": "URGENT-42"}])


def read_saved_result(request):
    return tool_call("Read", file_path=re.search(r"/\S+/tool-results/\S+\w", request.results[0])[0])


def file_urgent_mail(request):
    subjects = re.findall(r"URGENT-\d+", "".join(request.results))
    return structured_reply(
        {"items": [{"id": one, "subject": one, "action": "file"} for one in subjects]}
    )


def get_cursor(home):
    return home.run_sql("SELECT cursor FROM job WHERE name = 'signal:gmail'")


def test_an_ask_reaches_a_listed_hosted_tool_and_no_other_tool_or_file(home, signal):
    private_file = home.root / "other/tool-results/private.txt"
    private_file.parent.mkdir(parents=True)
    private_file.write_text("URGENT-1")
    unlisted = tool_call(SEND) + tool_call("Read", file_path=str(private_file))
    home.model.add_script("Read what arrived", unlisted, tool_call(SEARCH), file_urgent_mail)
    with HostedConnector(home, {"search_threads": build_result(0), "send_message": ""}) as gmail:
        home.run_cli("signal", "gmail")
    assert gmail.called == ["search_threads"]
    assert [issue["title"] for issue in home.run_json("list")] == ["URGENT-42"]


@pytest.mark.parametrize("byte_count", [70_000, 400_000])
def test_a_large_result_is_read_in_full_or_the_run_fails(home, signal, byte_count):
    cursor = get_cursor(home)
    with HostedConnector(home, {"search_threads": build_result(byte_count)}):
        home.model.add_script("Read what arrived", tool_call(SEARCH), NOTHING)
        assert "did not read" in home.run_cli("signal", "gmail", code=1).stderr
        assert get_cursor(home) == cursor
        home.model.add_script(
            "Read what arrived", tool_call(SEARCH), read_saved_result, file_urgent_mail
        )
        assert "1 filed" in home.run_cli("signal", "gmail").stdout
    assert list(home.claude_config.glob("projects/*/*/tool-results/*")) == []


def test_a_result_too_large_for_the_context_fails_the_run(home, signal):
    home.model.add_script("Read what arrived", tool_call(SEARCH), read_saved_result, NOTHING)
    with HostedConnector(home, {"search_threads": build_result(8_000_000)}):
        done = home.run_cli("signal", "gmail", code=1)
        assert "too large" in done.stderr


@pytest.mark.parametrize("restriction", ["interactive_tools", "ask_tools"])
def test_a_listed_tool_that_claude_code_denies_fails_the_run(home, signal, restriction):
    cursor = get_cursor(home)
    home.model.add_script("Read what arrived", tool_call(SEARCH), NOTHING)
    with HostedConnector(home, {"search_threads": "[]"}, **{restriction: ["search_threads"]}):
        assert f"denied {SEARCH}" in home.run_cli("signal", "gmail", code=1).stderr
    assert get_cursor(home) == cursor


def test_a_session_sends_once_approved_and_a_denied_send_is_reported_as_not_sent(home):
    reply, forward = (f"mcp__claude_ai_Gmail__{name}" for name in ("reply", "forward"))
    results = {"search_threads": "[]", "send_message": "sent", "reply": "", "forward": ""}
    home.write_workstream("mail", allow=[forward])
    sends = [tool_call(tool, to="sam@example.org") for tool in (SEND, reply)]
    home.model.add_script(
        "Begin work", tool_call(SEARCH), tool_call(forward), *sends, text_reply("Ready.")
    )
    home.model.add_script("The owner approved", *sends, text_reply("Both are sent."))
    restrictions = {"interactive_tools": ["reply"], "ask_tools": ["forward"]}
    with HostedConnector(home, results, **restrictions) as gmail:
        home.start_daemon()
        key = home.add_issue("Answer Sam", "--workstream", "mail")
        assert home.wait_for_briefings(key)[0].count("Not sent") == 1
        assert gmail.called == ["search_threads"]
        home.run_cli("approve", key, "--all")
        briefing = home.wait_for_briefings(key, 2)[-1]
    assert gmail.called == ["search_threads", "send_message"]
    assert briefing.count("Done, as you approved") == briefing.count("Not sent") == 1
    assert "unknown" not in briefing
