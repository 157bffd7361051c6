"""Mail arrival and bursts, with a daemon, Dovecot and the example's `every: 2m`.

An arrival ends when the model's process starts, plus the time from its exit to the issue's row.
"""

import statistics
import time

from autopilot.signals.pending_items import TRIAGE_INTERVAL_SECONDS
from autopilot.signals.triage import BATCH_SIZE
from tests.benchmarks.measuring import Row
from tests.support import triage
from tests.support.dovecot import Dovecot, build_mail
from tests.support.home import Home

REPEAT_COUNT = 5
BURST_MAIL_COUNT, BURST_SECONDS = 100, 20


def measure():
    with Home() as home, Dovecot() as server:
        home.write_workstream("customers")
        triage.script_triage(home)
        server.connect_to(home, every="2m")
        home.run_cli("signal", "mail")
        call_log = log_model_calls(home)
        home.start_daemon()
        latencies = [_measure_arrival(home, server, call_log) for _ in range(REPEAT_COUNT)]
        baseline = "released, arithmetic from `every: 2m`: 60 s mean"
        name = "New mail → Triage, without the model's time"
        yield Row(name, statistics.median(latencies), "s", 2, baseline)

        first_call_index = len(read_model_calls(call_log))
        for number in range(BURST_MAIL_COUNT):
            server.deliver_mail(build_mail(f"Burst {number}"))
            time.sleep(BURST_SECONDS / BURST_MAIL_COUNT)
        home.wait_until(lambda: _count_issues(home) == REPEAT_COUNT + BURST_MAIL_COUNT, 120)
        starts = [start for start, _ in read_model_calls(call_log)[first_call_index:]]
        # The first call, one for each further interval, and one for each full batch.
        limit = 1 + round((starts[-1] - starts[0]) / TRIAGE_INTERVAL_SECONDS)
        limit += BURST_MAIL_COUNT // BATCH_SIZE
        name = f"Model calls for {BURST_MAIL_COUNT} mails in {BURST_SECONDS} s"
        yield Row(name, len(starts), "calls", limit, f"arithmetic, one each: {BURST_MAIL_COUNT}")


def log_model_calls(home):
    """Wrap the agent's CLI, so that each headless call logs its start and end times."""
    call_log, wrapper = home.root / "model-calls", home.bin / "timed-claude"
    call_log.touch()
    wrapper.write_text(
        f'#!/bin/bash\nstart=$(date +%s.%N)\n{home.bin}/claude "$@"\ncode=$?\n'
        f'[[ "$*" == *--json-schema* ]] && echo $start $(date +%s.%N) >> {call_log}\nexit $code\n'
    )
    wrapper.chmod(0o755)
    home.update_settings(claude=str(wrapper))
    return call_log


def read_model_calls(call_log):
    return [tuple(map(float, line.split())) for line in call_log.read_text().splitlines()]


def _count_issues(home):
    return home.run_sql("SELECT count(*) FROM issue WHERE signal = 'mail'")[0][0]


def _measure_arrival(home, server, call_log):
    time.sleep(TRIAGE_INTERVAL_SECONDS)  # so that this mail is not part of a burst
    issue_count, delivered_at = _count_issues(home), time.time()
    server.deliver_mail(build_mail("A question"))
    home.wait_until(lambda: _count_issues(home) > issue_count)
    elapsed_seconds = time.time() - delivered_at
    call_start, call_end = read_model_calls(call_log)[-1]
    return elapsed_seconds - (call_end - call_start)
