"""Slack arrival, and the daemon at rest with mail, Slack and Telegram connected."""

import statistics
import time

import psutil

from autopilot.signals.pending_items import TRIAGE_INTERVAL_SECONDS
from tests.benchmarks.bench_mail import log_model_calls, read_model_calls
from tests.benchmarks.measuring import Row
from tests.support import triage
from tests.support.chats import open_chat, pair_with_daemon
from tests.support.dovecot import Dovecot
from tests.support.home import Home, activate_home

REPEAT_COUNT = 3
POLL_INTERVAL_SECONDS = 120  # the examples' `every`; the idle period includes one poll


def measure():
    with activate_home(Home()) as home, Dovecot() as server:
        home.write_workstream("customers")
        triage.script_triage(home)
        every = f"{POLL_INTERVAL_SECONDS}s"
        server.connect_to(home, every=every)
        home.write_file("signals/slack.md", f"---\nsource: slack\nevery: {every}\n---\n")
        call_log = log_model_calls(home)
        with open_chat(home, "slack") as slack_chat, open_chat(home, "telegram") as telegram_chat:
            daemon = psutil.Process(home.start_daemon().pid)
            for chat in (slack_chat, telegram_chat):
                pair_with_daemon(home, chat)
            slack = slack_chat.slack
            latencies = [_measure_arrival(home, slack, call_log) for _ in range(REPEAT_COUNT)]
            name = "New Slack message → Triage, without the model's time"
            baseline = "released, arithmetic from `every: 15m` and `delay: 10m`: 1,050 s mean"
            yield Row(name, statistics.median(latencies), "s", 2, baseline)
            yield from _measure_idle_usage(daemon)
            assert len(slack.sockets.connections) == 1


def _measure_arrival(home, slack, call_log):
    def count_issues():
        return home.run_sql("SELECT count(*) FROM issue WHERE signal = 'slack'")[0][0]

    time.sleep(TRIAGE_INTERVAL_SECONDS)  # so that this message is not part of a burst
    issue_count, posted_at = count_issues(), time.time()
    slack.post_message("alice", "support", f"<@{slack.user_ids['owner']}> a question")
    home.wait_until(lambda: count_issues() > issue_count)
    elapsed_seconds = time.time() - posted_at
    call_start, call_end = read_model_calls(call_log)[-1]
    return elapsed_seconds - (call_end - call_start)


def _measure_idle_usage(daemon):
    time.sleep(5)  # the last run's notifications
    initial_cpu_seconds = sum(daemon.cpu_times()[:4])  # its children's time too
    time.sleep(POLL_INTERVAL_SECONDS)
    cpu_share = (sum(daemon.cpu_times()[:4]) - initial_cpu_seconds) / POLL_INTERVAL_SECONDS
    name = "The daemon at rest with mail, Slack and Telegram"
    yield Row(f"{name}: CPU", 100 * cpu_share, "% of a core", 0.5)
    yield Row(f"{name}: memory", daemon.memory_info().rss / 1e6, "MB", 100)
