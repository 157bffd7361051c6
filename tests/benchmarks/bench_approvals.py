"""Approve on the board → the message at the SMTP server, with the real CLI and Dovecot."""

import statistics
import time

from tests.benchmarks.measuring import Row
from tests.fakes.model import text_reply, tool_call
from tests.support import triage
from tests.support.browser import open_board_client
from tests.support.dovecot import Dovecot, build_mail
from tests.support.home import Home
from tests.support.released import use_released_program
from tests.support.smtp_recorder import run_smtp_server

REPEAT_COUNT = 7


def measure():
    milliseconds, call_count = _measure_approvals(is_released=True)
    baselines = [f"released, instant model: {milliseconds:,.0f} ms", f"released: {call_count:g}"]
    milliseconds, call_count = _measure_approvals()
    yield Row("Approval → message at the SMTP server", milliseconds, "ms", 300, baselines[0])
    yield Row("Model calls for an approved reply", call_count, "calls", 0, baselines[1])


def _measure_approvals(is_released=False):
    """Return the median latency in milliseconds, and the mean model calls, per approval."""
    with Home() as home, Dovecot() as server, run_smtp_server() as smtp:
        if is_released:
            use_released_program(home)
        home.write_workstream("customers")
        triage.script_triage(home)
        server.connect_to(home, smtp_port=smtp.port)
        reply = tool_call("mcp__autopilot__reply", body="Noon is fine.")
        home.model.add_script("Begin work", reply, text_reply("Drafted."))
        home.model.add_script("The owner approved one call", reply, text_reply("Sent."))
        home.run_cli("signal", "mail")
        server.deliver_mail(*(build_mail(f"Question {index}") for index in range(REPEAT_COUNT)))
        home.run_cli("signal", "mail")
        home.start_daemon()
        with open_board_client(home) as board:
            samples = [
                _measure_approval(home, board, smtp, index + 1) for index in range(REPEAT_COUNT)
            ]
    latencies, call_counts = zip(*samples, strict=True)
    return 1000 * statistics.median(latencies), statistics.mean(call_counts)


def _measure_approval(home, board, smtp, issue_number):
    key = f"L{issue_number}"
    home.run_cli("start", key)
    home.wait_for_status(key, "review")
    request_count, start = len(home.model.requests), time.perf_counter()
    board.post(f"/issues/{key}/approve", data={"number": 1}, headers={"Accept": "application/json"})
    home.wait_until(lambda: len(smtp.envelopes) == issue_number)
    done_calls = "SELECT count(*) FROM outward_call WHERE outcome = 'done' AND reported"
    home.wait_until(lambda: home.run_sql(done_calls) == [(issue_number,)])
    call_count = len(home.model.requests) - request_count
    home.run_cli("done", key)
    return smtp.arrival_times[-1] - start, call_count
