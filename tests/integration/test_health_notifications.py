"""Issues for failing jobs, and notification delivery."""

import json
from datetime import timedelta

import pytest

from autopilot.core.health import jobs as health_jobs
from autopilot.core.health import reporting
from autopilot.core.issues import conversation, lifecycle
from autopilot.core.notifications import jobs as notify_jobs
from autopilot.core.runs import health
from autopilot.models import ENGINE, OWNER, Issue
from autopilot.sessions import failure_handling
from autopilot.utils import clock
from tests.fakes.linear import Linear
from tests.support.fake_agent import add_issue
from tests.support.maintenance import (
    WebhookReceiver,
    install_recording_program,
)


@pytest.fixture
def receiver():
    with WebhookReceiver() as server:
        yield server


def run_loops_once():
    for loop in (*health_jobs.LOOPS, *notify_jobs.LOOPS):
        loop.step()


@pytest.mark.parametrize("remedy", ["a success", "removing it"])
def test_an_hour_of_failure_awake_opens_one_issue_and_recovery_closes_it(home, fake_agents, remedy):
    file = home.write_file("signals/mail.md", "---\nsource: command\ncommand: false\n---\n")
    for _ in range(5):
        health.record_failure("signal:mail", "the server said no")
        fake_agents.advance_wall_clock(hours=8)
        health.record_skip("signal:mail")
        fake_agents.advance_clocks(hours=2)
    run_loops_once()
    assert Issue.select().count() == 0
    for _ in range(5):
        health.record_failure("signal:mail", "the server said no")
        run_loops_once()
        fake_agents.advance_clocks(minutes=31)
    (issue,) = Issue.select()
    assert (issue.status, issue.priority, issue.workstream) == ("triage", 2, "autopilot")
    assert "the server said no" in issue.description
    health.record_success("signal:mail") if remedy == "a success" else file.unlink()
    run_loops_once()
    assert (issue.reload_row().status, home.model.requests) == ("done", [])


def test_gaps_in_several_signals_share_one_issue(home):
    end = clock.now()
    for job in ("signal:mail", "signal:chat", "signal:mail", "signal:chat"):
        reporting.report_gap(job, end - timedelta(days=1), end)
    (issue,) = Issue.select()
    assert clock.format_local_time(end) in issue.title
    assert ["signal:chat" in note for note in home.list_comments(issue.key, "note")] == [True]


def test_when_linear_fails_the_desktop_says_so_with_nothing_set_up(home, fake_agents):
    calls = install_recording_program(home, "notify-send")
    for _ in range(3):
        health.record_failure("sync:linear", "the key was revoked")
        fake_agents.advance_clocks(minutes=31)
    run_loops_once()
    assert "the key was revoked" in calls()


def test_urgent_issues_briefings_and_failures_reach_each_channel_once(home, fake_agents, receiver):
    home.write_file(".env", f"HOOK={receiver.url}/a-secret-path")
    with WebhookReceiver() as apprise:
        home.update_settings(webhook_url="${HOOK}", notify=[f"json://127.0.0.1:{apprise.port}"])
        lifecycle.create_issue("<!channel> down", actor="signal:mail", cause="outage", priority=1)
        lifecycle.create_issue("Mine", actor=OWNER, cause="test", priority=1)
        issue = lifecycle.create_issue("Plain", status="start", actor=ENGINE, cause="test")
        conversation.post_comment(issue, "briefing", "A draft is ready.")
        lifecycle.move_issue(issue, "working", cause="test", claimed=True)
        failure_handling.handle_launch_failure(issue, "no such directory")
        receiver.status = 503
        run_loops_once()
        receiver.status = 200
        fake_agents.advance_clocks(seconds=6)
        run_loops_once()
        run_loops_once()
    assert [post["event"] for post in receiver.posts] == ["urgent", "briefing", "failure"]
    assert all("/issues/L" in post["link"] for post in receiver.posts)
    assert "<!channel>" not in receiver.posts[0]["text"]
    assert len(apprise.posts) == 3
    assert "A draft is ready.\nhttp" in apprise.posts[1]["message"]
    assert "a-secret-path" not in json.dumps(home.run_sql("SELECT * FROM state_history"))


@pytest.mark.parametrize("remedy", ["repair", "remove"])
def test_a_channel_that_fails_for_15_hours_is_reported_and_loses_nothing(
    home, fake_agents, receiver, remedy
):
    home.update_settings(webhook_url=receiver.url)
    conversation.post_comment(add_issue("triage"), "briefing", "A draft is ready.")
    receiver.status = 503
    for _ in range(30):
        run_loops_once()
        fake_agents.advance_clocks(minutes=31)
    issue = Issue.get(signal="health")
    assert (issue.title, "503" in issue.description) == ("channel:webhook keeps failing", True)
    receiver.status = 200
    if remedy == "remove":
        home.update_settings(webhook_url="")
    run_loops_once()
    run_loops_once()
    assert issue.reload_row().status == "done"
    if remedy == "repair":
        (delivered,) = [post for post in receiver.posts if post["event"] == "briefing"]
        attempts = [post for post in receiver.refused if post["event"] == "briefing"]
        assert {post["id"] for post in attempts} == {delivered["id"]}
        assert len({post["id"] for post in receiver.refused}) == 2


def test_status_shows_what_waits_for_linear(home):
    with Linear() as linear:
        linear.connect_home(home)
        home.add_issue("Do it", "--triage")
        assert "writes wait for L1" in home.run_cli("status").stdout
        home.run_cli("reconcile")
        assert home.run_json("status")["linear"]["waiting"] == []
