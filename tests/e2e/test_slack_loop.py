"""A Slack question becomes an approved reply, through the daemon and the real Claude Code."""

from tests.fakes.model import text_reply, tool_call
from tests.fakes.slack import Slack
from tests.support.triage import script_triage


def test_a_pushed_question_is_answered_once_across_a_kill_and_a_lost_response(home):
    home.write_workstream("customers")
    home.write_file("signals/slack.md", "---\nsource: slack\nevery: 1h\n---\nWhat needs me.\n")
    script_triage(home)
    home.model.add_script(
        lambda request: not request.is_ask,
        tool_call("mcp__autopilot__issue"),
        tool_call("Bash", command="echo 42 > total.txt"),
        tool_call("mcp__autopilot__reply", body="Attached.", attachments=["total.txt"]),
        text_reply("The reply is ready."),
    )
    with Slack(home) as slack:
        chat = slack.open_chat("alice", "owner")
        slack.post_message("owner", chat, "Cheers, talk soon")
        daemon = home.start_daemon()
        home.wait_until(
            lambda: (
                slack.sockets.connections
                and home.run_sql("SELECT 1 FROM run WHERE kind = 'signal' AND state = 'succeeded'")
            )
        )
        slack.post_message("alice", chat, "What is the total?")
        home.wait_for_status("L1", "triage")
        home.run_cli("start", "L1")
        (briefing,) = home.wait_for_briefings("L1")
        assert "Direct message with Alice Example" in briefing and "total.txt" in briefing
        assert "Write replies as the owner would" in home.model.requests[-1].system
        assert "Cheers, talk soon" in str(home.model.requests[-1].body)
        assert not slack.list_app_posts(slack.user_ids["owner"])

        daemon.kill()
        daemon.wait()
        slack.faults["files.completeUploadExternal"] = ["rate_limit", "lost_reply"]
        home.start_daemon()
        home.run_cli("approve", "L1")
        home.wait_for_status("L1", "waiting")
        (post,) = slack.list_app_posts(slack.user_ids["owner"])
        assert slack.download_file(post["files"][0]) == b"42\n"
        assert home.run_sql("SELECT count(*) FROM issue") == [(1,)]
        assert not home.list_comments("L1", "instruction")[1:]
