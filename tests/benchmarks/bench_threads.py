"""CPU time to file a long thread in which half of the mails are the owner's, from Dovecot."""

import time
from datetime import timedelta

import pytest

from autopilot.core.runs.queue import perform_now
from autopilot.models import Decision, Issue
from autopilot.signals import jobs
from autopilot.utils import clock
from tests.benchmarks.measuring import Row
from tests.support import triage
from tests.support.dovecot import USER, Dovecot, build_mail
from tests.support.home import Home, activate_home


def measure():
    measure_cpu_seconds(2)  # so that imports count against neither size
    short, long = measure_cpu_seconds(60), measure_cpu_seconds(600)
    name = "CPU for a thread of 600 mails, half of them the owner's"
    yield Row(name, long / short, "×", 12, f"the same with 60: {short:.2f} s; 600: {long:.2f} s")


def measure_cpu_seconds(mail_count):
    with activate_home(Home()) as home, Dovecot() as server, pytest.MonkeyPatch.context() as patch:
        home.write_workstream("customers")
        triage.QuickModel(patch)
        server.connect_to(home)
        perform_now(jobs.SIGNAL, "mail", cause="benchmark")
        deliver_thread(server, mail_count)
        start = time.process_time()
        run = perform_now(jobs.SIGNAL, "mail", cause="benchmark")
        seconds = time.process_time() - start
        assert run.state == "succeeded"
        assert Decision.filter(issue=Issue.get()).count() == mail_count
        return seconds


def deliver_thread(server, mail_count):
    """Each mail answers the one before it and quotes that one's own text."""
    previous, quotation = None, ""
    for index in range(mail_count):
        text = f"Point {index} concerns the delivery of the seats that were ordered in March."
        sender, mailbox = (USER, "Sent") if index % 2 else ("customer@example.org", "INBOX")
        mail = build_mail("Seats", f"{text}\n\n{quotation}", sender=sender, answers=previous)
        if previous:  # mail clients keep the first reference and the latest few
            references = mail["References"].split()
            mail.replace_header("References", " ".join(references[:1] + references[1:][-9:]))
        server.deliver_mail(
            mail, mailbox=mailbox, at=clock.now() - timedelta(seconds=mail_count - index)
        )
        previous, quotation = mail, f"> {text}"
