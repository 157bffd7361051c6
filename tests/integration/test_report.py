"""The report is computed from the database and the snapshots, whichever process did the work."""

from pathlib import Path

from autopilot.core import holds
from autopilot.core.issues.lifecycle import add_blocker, move_as_owner
from autopilot.models import db
from autopilot.models.issue_options import IssueOptions
from autopilot.sessions import upstream
from autopilot.sessions.snapshots import changes
from autopilot.sessions.tasks import report
from autopilot.utils import clock
from autopilot.web import address, routing
from tests.integration.test_board_actions import board  # noqa: F401  (a fixture)
from tests.support.fake_agent import add_issue
from tests.support.snapshots import prepare_task, prepare_workspace, run_shell, run_turn


def finish_issue(key, status):
    move_as_owner(key, "working", "test")
    move_as_owner(key, status, "the turn ended")


def test_the_report_lists_commits_files_blocked_issues_holds_and_spend(
    home,
    board,  # noqa: F811
    monkeypatch,
):
    clone = home.create_repo(files={"old.py": "1\n"})
    first, second = prepare_task(clone), prepare_task(clone)
    run_turn(first, "git rm -q old.py; echo '<b>x' > new.py; git add .; git commit -qm Replace")
    finish_issue("L1", "done")
    run_turn(second, "echo 2 > notes.md")
    finish_issue("L2", "review")
    add_blocker(add_issue(), second.issue, needs_done=True)
    move_as_owner(add_issue("triage").key, "done", "closed without a session")
    db.execute_sql(
        "INSERT INTO cost (at, issue_id, kind, name, tokens, usd) VALUES (?, 1, 'x', '', 1, 1.5)",
        (clock.format_timestamp(clock.now()),),
    )
    holds.pause_work("test")

    result = home.run_json("report")
    (finished,) = result["finished"]
    assert [commit.partition(" ")[2] for commit in finished["commits"]] == ["Replace"]
    assert finished["files"] == [
        {"path": "new.py", "change": "added"},
        {"path": "old.py", "change": "deleted"},
    ]
    assert {issue["key"]: issue["reason"] for issue in result["waiting"]} == {
        "L2": "the turn ended",
        "L3": "it waits for L2",
    }
    assert (result["usd"], finished["usd"], len(result["holds"])) == (1.5, 1.5, 1)
    assert "1 finished, 2 waiting for you" in report.format_report(report.build_report())
    assert not report.build_report(clock.now()).finished
    monkeypatch.setattr(routing, "_slow_page_executor", routing._page_executor)
    page = board.get(f"{address.load_keys().base}/report", params={"diff": "L1"}).text
    assert "Replace" in page and "+&lt;b&gt;x" in page and "notes.md" in page


def test_a_diff_omits_what_a_merge_of_the_base_branch_brought_in(home):
    clone = home.create_repo(files={"shared.py": "".join(f"{n}\n" for n in range(20))})
    workspace = prepare_workspace(options=IssueOptions(repo=str(clone)))
    run_turn(workspace, "sed -i.bak 1d shared.py; rm *.bak; git commit -qam Mine")
    run_shell(clone, "echo other >> shared.py; touch other.py; git add .; git commit -qm Other")
    run_shell(clone, "git push -q")
    base_commit = upstream.fetch_upstream(workspace).base_commit
    assert upstream.get_merge_base(workspace) == workspace.base
    run_turn(workspace, "git merge -q --no-edit origin/main; echo draft > draft.txt")
    home.run_git(Path(workspace.path), "update-ref", "refs/remotes/origin/main", "HEAD")
    assert upstream.get_merge_base(workspace) == base_commit

    (comparison,) = changes.compare_turns(workspace.issue)
    assert [change.path for change in comparison.list_file_changes()] == ["draft.txt", "shared.py"]
    assert "-0" in comparison.format_patch() and "other" not in comparison.format_patch()
    assert not any("Other" in commit for commit in report.list_commits(workspace.issue))

    run_shell(clone, "git merge -q --no-ff --no-edit claude/l1; git push -q")
    upstream.fetch_upstream(workspace)
    assert upstream.get_merge_base(workspace) == base_commit
