"""Two weeks of sample data, for the README's screenshot and for tests that need full pages.

It calls the product's own functions, so the home must be active in this process.
"""

import random
from datetime import timedelta
from pathlib import Path

import time_machine

from autopilot.core.issues import conversation, lifecycle
from autopilot.core.sources import attachment_store
from autopilot.models import OWNER, Approval, Cost, Decision
from autopilot.models.dream import Edit
from autopilot.models.dream_values import LineChange, SectionChange
from autopilot.signals import filing
from autopilot.signals.dream import corrections, journal
from autopilot.signals.triage import Verdict
from autopilot.signals.watchers import management
from autopilot.utils import clock
from tests.fakes import minimal_claude

# Status, minutes ago, workstream, priority, sender, subject, and the briefing if there is one.
ISSUES = [
    ("review", 4, "customers", 1, "billing", "Charged twice for December, and asking for a refund",
     "The card was charged on the 1st and again on the 2nd, because a payment that had gone "
     "through was tried again the next night.\n\n**Prepared:**\n"
     "- a refund of $480, not yet issued\n- a reply that apologises and gives the date\n\n"
     "**Decide:** send the reply as drafted?"),
    ("review", 38, "engineering", 2, "alerts", "CSV export times out on accounts with 50,000 rows",
     "The export loads every row before it writes one. It now streams, with a test. Open the "
     "pull request?"),
    ("review", 130, "hiring", 3, "recruiting", "Feedback due on the backend coding exercise",
     "Scored against the rubric: strong tests, thin error handling. The feedback is drafted. "
     "Advance to the final round?"),
    ("triage", 2, "customers", 2, "procurement", "Security questionnaire before renewal", ""),
    ("triage", 25, "engineering", 3, "ci", "Nightly build has failed three times", ""),
    ("triage", 70, "finance", 3, "accountant", "Receipts missing for the fourth quarter", ""),
    ("triage", 200, "customers", 4, "events", "Invitation to speak at the spring meetup", ""),
    ("start", 1, "finance", 3, "board", "Figures for the January board update", ""),
    ("working", 3, "engineering", 2, "support", "Sign-in link expires too early on mobile", ""),
    ("working", 6, "customers", 2, "onboarding", "Plan the migration of 40 seats", ""),
    ("waiting", 300, "finance", 3, "legal", "Countersignature on the hosting contract", "Sent."),
    ("waiting", 1500, "hiring", 0, "referee", "Reference for the design candidate", "Asked."),
    ("done", 55, "customers", 0, "admin", "Move the workspace to a new owner", "Moved."),
    ("done", 240, "engineering", 0, "security", "Update the image library", "Updated."),
    ("done", 420, "finance", 0, "payroll", "Confirm the holiday payroll dates", "Confirmed."),
    ("done", 1600, "hiring", 0, "people", "Publish the support lead opening", "Published."),
    ("start", 0, "hiring", 4, "careers", "Shortlist for the data engineer role", ""),
    ("waiting", 2900, "customers", 3, "trial", "Answer to the quote for the yearly plan", "Sent."),
]  # fmt: skip
NOISE = [
    ("newsletter", "This week in databases", "A newsletter, with nothing to answer."),
    ("calendar", "Accepted: weekly planning", "An automatic reply to an invitation."),
    ("sales", "Fifteen minutes next week?", "A cold pitch from an unknown sender."),
    ("receipts", "Your receipt for hosting", "A receipt for a payment that went through."),
]
MAIL = "Hello,\n\nCould you look into this before Friday? The details are below.\n\nThank you"
HTML_MAIL = """<p>Hello,</p>
<p>We need <a href="https://example.com/form">the questionnaire</a> for:</p>
<table><tr><th>Plan</th><th>Seats</th><th>Renewal</th><th>Yearly price</th></tr>
<tr><td>Business</td><td>1,200</td><td>2027-02-01</td><td>$144,000.00</td></tr></table>"""
SEATS_CSV = (
    b"Team,Seats,Yearly price,Renewal,Contact\nSupport,1200,144000.00,2027-02-01,procurement"
)
PAGES = (
    *("/", "/?q=the", "/decisions", "/dream", "/health", "/issues/L1", "/issues/L11"),
    *("/issues/L9/screen", "/issues/L9/changes", "/issues/L9/timeline"),
    *("/inbox", "/report", "/issues/L4/files", "/issues/L9/changes?turn=all"),
    "/issues/L4/files/preview?origin=upload&name=seats.csv",
)
ROUTING = "Questions from people who pay us."


def fill_sample_home(home):
    """L1 waits for an approval. Once the daemon is up, L9 and L10 are worked, and two queue."""
    minimal_claude.install_minimal_claude(home)
    home.update_settings(max_parallel_sessions=2, daily_budget_usd=25)
    for name in ("customers", "finance", "hiring"):
        home.write_workstream(name, ROUTING)
    home.write_workstream("engineering", repo=str(home.create_repo()), network=["docs.example.com"])
    for name, command in (("mail", "true"), ("chat", "echo the token has expired >&2; false")):
        front = f"every: 15m\nsource: command\ncommand: '{command}'"
        home.write_file(f"signals/{name}.md", f"---\n{front}\n---\nWhatever asks for an answer.")
    dropped = _create_past_activity()
    items = {
        row: _create_issue_item(*row)
        for row in sorted(ISSUES, key=lambda row: -_get_age_minutes(*row))
    }
    issues = [_create_issue(items[row], *row) for row in ISSUES]
    with _travel_back(days=2):
        receipt = [item for item in dropped if "receipt" in item.subject][-2]
        missed = corrections.correct_decision(receipt, workstream="finance")
        lifecycle.move_issue(missed, "done", actor=OWNER, cause="on the board")
    create_send_request(
        issues[0], "We charged you twice, and are sorry.\nThe refund is on its way."
    )
    attachment_store.store_upload(issues[3], "seats.csv", SEATS_CSV)
    attachment_store.store_html(items[ISSUES[3]], HTML_MAIL)
    management.set_watcher(issues[10], "Legal sends the signed copy.", check="true", actor=OWNER)
    _create_edit({f"item:{receipt.id}": missed.key})
    home.run_cli("schedule", "dream")


def modify_running_workspace(home):
    """Wait for the sessions of L9 and L10, and change files in L9's workspace."""
    home.wait_until(lambda: home.get_session("L9") == home.get_session("L10") == "running")
    workspace = Path(home.run_json("show", "L9")["workspace"])
    (workspace / "README.md").write_text("An app.\n\nSign-in links last for an hour.\n")
    (workspace / "test_links.py").touch()


def fail_chat_signal(home):
    home.wait_until(
        lambda: "signal:chat succeeded" in home.read_log(None)
    )  # a first run fetches nothing
    home.run_cli("signal", "chat", code=1)


def _travel_back(**span):
    return time_machine.travel(clock.now() - timedelta(**span))


def _create_item(sender, subject, body=MAIL):
    name = f"item-{Decision.select().count()}"
    source = {"item_id": name, "thread": name, "url": f"https://mail.example.com/{name}"}
    text = {"sender": f"{sender}@example.com", "subject": subject, "body": body}
    return Decision.create_in_state("pending", cause="fetched", signal="mail", **source, **text)


def _create_past_activity():
    generator, dropped = random.Random(1), []
    for days in reversed(range(14)):
        with _travel_back(days=days, hours=1):
            usd = generator.uniform(1, 9)
            Cost.create(kind="signal", name="mail", tokens=int(usd * 90_000), usd=usd)
            for sender, subject, reason in generator.sample(NOISE, generator.randint(1, 4)):
                dropped.append(item := _create_item(sender, subject))
                filing.apply_verdict(item, Verdict("drop", reason, None, 0), None)
    return dropped


def _get_age_minutes(status, minutes, *_):
    return minutes + 9 * (status != "triage")


def _create_issue_item(status, minutes, workstream, priority, sender, subject, briefing):
    with _travel_back(minutes=_get_age_minutes(status, minutes)):
        return _create_item(
            sender, subject, MAIL + " [work 600]" * (status in ("start", "working"))
        )


def _create_issue(item, status, minutes, workstream, priority, sender, subject, briefing):
    with _travel_back(minutes=_get_age_minutes(status, minutes)):
        filing.apply_verdict(
            item, Verdict("file", "It asks for an answer.", workstream, priority), None
        )
        issue = item.reload_row().issue
    if status == "triage":
        return issue
    with _travel_back(minutes=minutes + 3 * bool(briefing)):
        lifecycle.move_issue(issue, "start", actor=OWNER, cause="on the board")
        if briefing:
            lifecycle.move_issue(issue, "working", cause="a slot is free", claimed=True)
    if briefing:
        with _travel_back(minutes=minutes):
            conversation.post_comment(issue, "briefing", briefing, author="session")
            Cost.create(kind="session", name=issue.key, issue_id=issue.id, tokens=48_200, usd=0.42)
            lifecycle.move_issue(issue, status, actor="session", cause="the briefing is ready")
    return issue


def create_send_request(issue, body):
    return Approval.create_in_state(
        "requested",
        cause="the guard denied it",
        issue=issue,
        tool="mcp__claude_ai_Gmail__send_message",
        arguments={"to": "billing@example.com", "body": body},
        digest=body,
        number=Approval.filter(issue=issue).count() + 1,
        shown_at=clock.now(),
    )


def _create_edit(evidence):
    line = "Receipts for company purchases, even when they ask nothing."
    edit = Edit.create_in_state(
        "suggested",
        cause="a pattern",
        origin="dream:1",
        pattern="Receipts were dropped, and you filed them in finance",
        evidence=evidence,
        lines={"finance": LineChange([], [line])},
    )
    planned = {"finance": SectionChange(ROUTING, f"{ROUTING}\n{line}")}
    journal.apply_edit(
        edit, planned, "Replayed on 46 past items: it fixes one and changes no other."
    )
