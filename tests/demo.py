"""`make demo`: the whole loop in a temporary home, with no account."""

import shlex
import sys

from tests.support import loop_scenario
from tests.support.dovecot import Dovecot
from tests.support.home import Home


def print_step(home, *command):
    print(
        f"\n$ autopilot {shlex.join(command)}\n{home.run_cli(*command).stdout}", end="", flush=True
    )


def main():
    print(
        "The model is scripted. Claude Code, its sandbox, tmux, git and the mail server are real."
    )
    with Home() as home, Dovecot() as server:
        loop_scenario.set_up_scenario(home, server)
        home.start_daemon()
        home.wait_until(lambda: home.run_sql("SELECT 1 FROM run WHERE state = 'succeeded'"))
        print("\nSix mails arrive. One is a newsletter, and one is a reply.")
        server.deliver_mail(*loop_scenario.build_mails(home))
        home.wait_until(
            lambda: len(home.run_sql("SELECT 1 FROM decision_log WHERE action NOT NULL")) == 6
        )
        print_step(home, "list")
        ((key,),) = home.run_sql("SELECT key FROM issue_status WHERE title = ?", loop_scenario.BUG)
        print_step(home, "start", key)
        home.wait_for_briefings(key)
        print_step(home, "comment", key, loop_scenario.COMMENT)
        home.wait_for_briefings(key, 2)
        print_step(home, "done", key)
        home.wait_until(lambda: home.list_comments(key, "note"))
        print_step(home, "show", key)
        print_step(home, "history", key, "--kind", "issue")
        if sys.stdin.isatty():
            input(f"\nThe board: {home.run_json('board')['url']}\nEnter ends the demo. ")


if __name__ == "__main__":
    main()
