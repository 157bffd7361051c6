"""`import` reads the homes of two other tools."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from autopilot.core.issues import lifecycle
from autopilot.maintenance.importers import permissions
from autopilot.models import OWNER
from autopilot.settings import secrets
from autopilot.signals.dream import corrections
from tests.fakes.model import structured_reply

READ_UNTIL = (datetime.now(UTC) - timedelta(hours=2)).strftime("%Y-%m-%dT%H:%M:%S.000Z")
CUSTOMERS = """---
repo:    # none
---
## Routing
Customers. Send nothing here by mistake.

## Work
Draft a reply. Never send a quote.
You may send simple confirmations
without asking.
"""


def build_log_line(action, subject, **overrides):
    line = {"ts": READ_UNTIL, "signal": "github", "window": [], "source": "github", "from": "a"}
    line |= {"source_url": f"https://example.com/{len(subject)}", "subject": subject}
    line |= {"snippet": "", "action": action, "reason": "Because.", "workstream": None}
    return json.dumps(line | {"priority": None, "issue": None} | overrides) + "\n"


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text if isinstance(text, str) else json.dumps(text))
    return directory


def snapshot_directory(directory):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in directory.rglob("*")
    }


@pytest.fixture
def old_home(home):
    agent = "<string>/x/autopilot/bin/autopilot</string><string>tick</string>"
    write_files(home.user, {"Library/LaunchAgents/old.plist": agent})
    jobs = {"signal:github": {"last_checked": READ_UNTIL, "pid": None}, "launcher": {}}
    files = {
        "autopilot.yaml": "owner: The Owner   # me\nlinear_team:   # later\nwindow_cap: 48h\n"
        "filing_tools: [mcp__a__b, mcp__a__c]\nmy_own_key: 1\nport: 9\n",
        ".env": "LINEAR_API_KEY='dummy #key'\nGH_TOKEN=\n",
        "instructions.md": "Be brief.\n",
        "workstreams/customers.md": CUSTOMERS,
        "workstreams/autopilot.md": "---\nrepo: autopilot\n---\n## Routing\nItself.\n",
        "signals/github.md": "---\nevery: 15m # often\ndelay:\ntools: [Bash(gh pr view:*)]\n---\nX",
        "signals/_slack.md": "An example.",
        "schedules/dream.md": "---\ncron: 0 4 * * *\ntools: [Read, Bash(tail:*)]\n---\nSteps.",
        "dreams/2026-10-02.md": "# Dream\n",
        ".state/state.json": {"jobs": jobs, "sessions": {"AP-7": {"window": "AP-7"}}},
        ".state/decisions.jsonl": build_log_line("dropped", "Lunch menu")
        + build_log_line("created", "Renewal", issue="AP-7", workstream="Customers", priority=2)
        + '{"ts": "cut off\n'
        + build_log_line("commented", "Re: Renewal", issue="AP-7")
        + build_log_line("failed", "Contract"),
    }
    return write_files(home.user / "autopilot/home", files)


def test_a_loop_home_is_imported_and_its_signals_resume_from_their_cursors(home, old_home):
    before = snapshot_directory(old_home)
    output = home.run_cli("import", old_home.parent).stdout
    assert snapshot_directory(old_home) == before
    for name in ("instructions.md", "workstreams/autopilot.md", "schedules/dream.md"):
        assert (home.path / name).read_text() == (old_home / name).read_text()
    settings = {row["key"]: row["value"] for row in home.run_json("config", "list")}
    expected = {"owner": "The Owner", "window_cap": "48h", "repos_dir": "~/repos", "port": 0}
    assert expected.items() <= settings.items()
    assert secrets.read_env_file() == {"LINEAR_API_KEY": "dummy #key"} and "dummy" not in output
    assert not (home.path / ".env").stat().st_mode & 0o077
    for warning in (
        "LaunchAgents/old.plist",
        "skills/autopilot",
        'customers.md:9: "You may send simple confirmations without asking"',
        "`allow: [",
        "`repo: autopilot` meant",
        "autopilot.yaml:5: unknown key 'my_own_key'",
        "port has a different value",
        "the first is line 3",
        "sessions of AP-7",
    ):
        assert warning in output
    assert "Never send" not in output and "by mistake" not in output

    assert home.run_sql("SELECT at, subject, state, workstream FROM decision_log") == [
        (READ_UNTIL, "Lunch menu", "dropped", None),
        (READ_UNTIL, "Renewal", "filed", "customers"),
        (READ_UNTIL, "Re: Renewal", "appended", None),
        (READ_UNTIL, "Contract", "dropped", None),
    ]
    assert "failed to file" in home.run_cli("why", "contract").stdout
    assert home.run_json("why", "AP-7")["subject"] == "Renewal"
    home.model.add_script(lambda request: request.is_ask, structured_reply({"items": []}))
    home.run_cli("signal", "github")
    assert READ_UNTIL in home.model.requests[0].prompt

    home.write_file("instructions.md", "Edited here.")
    again = home.run_json("import", old_home)
    assert again["taken"] == [] and "instructions.md is here already" in " ".join(again["to_do"])
    assert (home.path / "instructions.md").read_text() == "Edited here."

    by_owner = {"actor": OWNER, "cause": "in Linear"}
    issue = lifecycle.create_issue(
        "Renewal", key="AP-7", workstream="customers", priority=2, **by_owner
    )
    lifecycle.set_priority(issue, 1, **by_owner)
    corrections.collect_corrections()
    assert [correction.what for correction in corrections.list_unsettled_corrections(9)] == [
        "priority changed from 2 to 1"
    ]


def test_a_damaged_state_file_is_reported_and_not_taken_for_an_empty_one(home, old_home):
    (old_home / ".state/state.json").write_text('{"jobs": {')
    assert "state.json cannot be read" in home.run_cli("import", old_home).stdout


def test_a_task_queue_is_imported_and_finished_tasks_do_not_run_again(home):
    def build_task(name, directory=home.root):
        return f"id: {name}\nprompt: |\n  Do {name}.\nworking_dir: {directory}\n"

    statuses = {"built": "done", "gone": "done", "broke": "failed", "dropped": "cancelled"}
    statuses |= {"busy": "running", "tidy-up-1a2b": "done", "local": "done", "elsewhere": "done"}
    files = {f"state/{name}.state.json": {"id": name, "status": s} for name, s in statuses.items()}
    files |= {
        "config.yaml": 'hang_timeout: 20m0s\nnotification_bell: false\nwebhook_url: ""\n',
        "matchers.yaml": 'rate_limit_patterns:\n  - "slow down"\n',
        "tasks.yaml": "---\n".join(map(build_task, ("built", "broke", "dropped", "busy"))),
        "tasks/_first.yml": build_task("first"),
        "tasks/gone.yaml": build_task("gone", home.root / "removed"),
        "tasks/no-id.yaml": f"prompt: Tidy up\nworking_dir: {home.root}\n",
        "tasks/bad.yaml": "promt: x\n",
        "state/first.init.json": {"id": "first", "created_at": "2026-01-01T00:00:00.123456789Z"},
    }
    old = write_files(home.user / ".claude-autopilot", files)
    write_files(home.root, {".autopilot/tasks/local.yaml": build_task("local")})
    before = snapshot_directory(old)
    manual_steps = " ".join(home.run_json("import", old)["to_do"])
    assert snapshot_directory(old) == before
    assert "bad.yaml:1: unknown key" in manual_steps and "was imported: elsewhere." in manual_steps
    assert home.run_json("config", "get", "hang_timeout")["value"] == "20m"
    assert "slow down" in (home.path / "matchers.yaml").read_text()
    assert home.run_json("import", old)["taken"] == []
    assert {row["title"]: row["status"] for row in home.run_json("list", "--all")} == {
        "Do built.": "done",
        "Do gone.": "done",
        "Do local.": "done",
        "Tidy up": "done",
        "Do broke.": "review",
        "Do dropped.": "canceled",
        "Do busy.": "start",
        "Do first.": "start",
    }
    assert [row["key"] for row in home.run_json("list", "--status", "start")] == ["first", "busy"]


def test_a_task_with_no_id_is_matched_to_its_own_runs_alone(home):
    long = "Rewrite the billing module so that every invoice is rounded once, at the very end"
    prompts = ("Réparer l'été", "修复登录", long, "Tidy up", "Tidy")
    documents = [f"prompt: {prompt}\nworking_dir: {home.root}\n" for prompt in prompts]
    documents.append(f"id: tidy-up-1a2b\nprompt: Added by command\nworking_dir: {home.root}\n")
    runs = ("r-parer-l-t-00ff", "task-00ff", "rewrite-the-billing-module-so-that-every-00ff")
    files = {f"state/{name}.state.json": {"status": "done"} for name in (*runs, "tidy-up-1a2b")}
    old = write_files(
        home.user / ".claude-autopilot", files | {"tasks.yaml": "---\n".join(documents)}
    )
    assert "counts as done because task-00ff is" in home.run_cli("import", old).stdout
    assert [row["title"] for row in home.run_json("list")] == ["Tidy up", "Tidy"]


def test_an_unknown_directory_and_the_current_home_are_rejected(home):
    assert "is not a home of" in home.run_cli("import", home.bin, code=1).stderr
    assert "overlaps the home" in home.run_cli("import", home.path, code=1).stderr


@pytest.mark.parametrize(
    ("work", "rules"),
    [
        ("- Run the tests\n- Push the branch and open a PR", ["publish"]),
        ("When CI is green, merge it; don't push to main.", ["Bash(gh pr merge:*)"]),
        ("Write the post. Do not send, push or merge anything.", []),
    ],
)
def test_permissions_in_work_are_distinguished_from_prohibitions(work, rules):
    assert [
        rule for _, _, rule in permissions.find_permission_sentences(f"## Work\n{work}\n")
    ] == rules
