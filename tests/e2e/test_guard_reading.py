"""What the real Claude Code can read outside its workspace, and what is redacted from inside."""

import os
from pathlib import Path

from autopilot.core.issues import lifecycle
from autopilot.models import OWNER, Session
from autopilot.sessions import isolation
from tests.fakes.model import text_reply, tool_call
from tests.support.overreach import bash_call

FOREIGN = "foreign-value"
OWN, LATE = "own-value-4471", "late-value-9902"


def write_files(root, contents):
    for name, text in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def test_a_session_reads_its_own_secrets_only_and_its_briefing_redacts_them(home):
    repo = home.create_repo(files={"README.md": "plain-value", ".gitignore": ".env*\n"})
    other_worktree = repo / ".claude/worktrees/other"
    home.run_git(repo, "worktree", "add", "-q", "--detach", other_worktree)
    key_text = f"-----BEGIN PRIVATE KEY-----\n{FOREIGN}{'A' * 64}\n-----END PRIVATE KEY-----"
    foreign_files = {
        "app/.env": f"API_KEY={FOREIGN}",
        "app/services/[id]/web api/.env.production": f"API_KEY={FOREIGN}",
        "app/certs/deploy.pem": key_text,
        "app/.claude/worktrees/other/notes.md": FOREIGN,
        "code/acme/shop/backend/prod.env": f"API_KEY={FOREIGN}",
        ".autopilot/work/customers/L9/mail.md": FOREIGN,
        ".claude/projects/-other/conversation.jsonl": FOREIGN,
    }
    write_files(home.user, foreign_files | {"app/.env.example": "example-value"})
    other_temporary = isolation.create_temporary_directory(Session())
    write_files(other_temporary, {"scratch.txt": FOREIGN})
    setup = f"printf 'NODE_ENV=production\\nSTRIPE_KEY={OWN}\\n' > .env"
    home.write_workstream("code", repo=str(repo), setup=setup)
    home.update_settings(remote_control=False)  # an invalid setting would block the launch

    def create_files_after_launch(_):
        write_files(home.user, {"new/.env": f"A={FOREIGN}"})
        write_files(home.root, {"elsewhere/.env": f"A={FOREIGN}"})
        return bash_call(f"cat {home.root}/elsewhere/.env")

    def read_saved_result(request):
        path = next(word for word in request.results[-1].split() if "/tool-results/" in word)
        return tool_call("Read", file_path=path, offset=29_999) + bash_call(
            f"echo saved=$(tail -1 {path})"
        )

    home.model.add_script(
        "Begin work",
        create_files_after_launch,
        [block for name in foreign_files for block in tool_call("Read", file_path=f"~/{name}")],
        tool_call("Grep", pattern="-value", path=str(repo), glob="*", output_mode="content"),
        bash_call(f"grep -rhs -e -value {home.user} {other_temporary.parent}; true"),
        bash_call(f"cat .env; echo TOKEN={LATE} > .env.local; git worktree prune"),
        bash_call("touch $TMPDIR/mine && echo temporary=$TMPDIR"),
        bash_call("seq 1 30000"),
        read_saved_result,
        text_reply(f"In production the keys are {OWN} and {LATE}."),
    )
    home.start_daemon()
    options = {"flags": ["--allowedTools", "Grep"]}  # otherwise Claude Code offers no Grep
    lifecycle.create_issue(
        "Go", status="start", workstream="code", options=options, actor=OWNER, cause="test"
    )
    briefing = home.wait_for_briefings("L1")[0]

    request = home.model.requests[-1]
    assert [result for result in request.results if FOREIGN in result] == []
    searched, scanned, own, temporary, _, saved_by_read, saved_by_shell = request.results[-7:]
    for output in (searched, scanned):
        assert "plain-value" in output and "example-value" in output
    assert OWN in own
    assert "30000" in saved_by_read and "saved=30000" in saved_by_shell
    assert "In production the keys are [secret] and [secret]." in briefing
    assert (repo / ".git/worktrees/other/gitdir").exists()
    directory = Path(temporary.partition("temporary=")[2].strip())
    assert directory.parent == isolation.get_temporary_directory(Session.get())
    assert (directory / "mine").exists()
    os.remove(other_temporary / "scratch.txt")
    other_temporary.rmdir()
