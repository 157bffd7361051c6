"""Locating the owner's `.env` files and private keys, for the sandbox and for redaction.

bubblewrap masks paths, not patterns, and the agent expands a `**` pattern by walking the whole
tree before every command. So the daemon keeps an index, and a launch adds a short scan to it.
"""

import json
import os
import sys
import time
from collections.abc import Collection
from pathlib import Path

from autopilot.agents import registry
from autopilot.models import Session
from autopilot.models.session import WorkspaceKind
from autopilot.policy.guard import is_under
from autopilot.policy.secret_files import find_secret_files, is_secret_file
from autopilot.settings import agent_files, workspace_secrets
from autopilot.settings.config import get_config
from autopilot.settings.fields import resolve_path
from autopilot.settings.workstreams import workstreams
from autopilot.system import git
from autopilot.system.credentials import list_secret_paths
from autopilot.utils import paths
from autopilot.utils.files import write_atomically

INDEX_SCAN_ENTRIES = 500_000
TURN_SCAN_ENTRIES = 20_000
LAUNCH_SCAN_ENTRIES = 400
# Each masked file lengthens the sandbox's command line, which Linux limits to 128 KiB.
MAX_MASKED_FILES = 300
_MAX_INDEX_AGE_SECONDS = 86_400
_SKIPPED_IN_USER_HOME = ("go/pkg", ".local/share", ".local/lib", "snap", "Library")
# Listing one of these opens a macOS consent dialog, which blocks a background service.
_CONSENT_DIRECTORIES = ("Desktop", "Documents", "Downloads", "Pictures", "Music", "Movies")


def list_repositories() -> list[str]:
    """Return the top of every workstream's `repo:`, resolved."""
    names = (stream.settings.repo for stream in workstreams.load_all().values())
    directories = (resolve_path(name, get_config().repos_directory) for name in names if name)
    return [str(git.find_checkout(directory) or directory) for directory in directories]


def rebuild_index() -> list[str]:
    """Scan the repositories, `repos_dir` and the user's home, and store the result."""
    roots = dict.fromkeys([*list_repositories(), *_list_wide_roots()])
    excluded = _list_excluded_paths() | roots.keys()
    files = [
        file for root in roots for file in find_secret_files(root, INDEX_SCAN_ENTRIES, excluded)
    ]
    write_atomically(_get_index_path(), json.dumps(files))
    return files


def _get_index_path() -> Path:
    return paths.ensure_state_directory() / "secret-files.json"


def _load_index() -> list[str]:
    """Without a daemon the index is missing or stale, and the caller rebuilds it."""
    path = _get_index_path()
    if not path.exists() or time.time() - path.stat().st_mtime > _MAX_INDEX_AGE_SECONDS:
        return rebuild_index()
    return list(json.loads(path.read_bytes()))


def _list_wide_roots() -> list[str]:
    return list(dict.fromkeys(map(os.path.realpath, (get_config().repos_directory, Path.home()))))


def _list_excluded_paths() -> set[str]:
    names = _SKIPPED_IN_USER_HOME + (_CONSENT_DIRECTORIES if sys.platform == "darwin" else ())
    user_home = os.path.realpath(Path.home())
    return {
        *(f"{user_home}/{name}" for name in names),
        *(f"{repository}/{agent_files.WORKTREE_DIRECTORY}" for repository in list_repositories()),
        *(
            os.path.realpath(agent.get_paths().transcript_directory)
            for agent in registry.list_agents()
        ),
        os.path.realpath(paths.get_home() / "cache"),
        *list_secret_paths(),
    }


def list_files_to_mask(session: Session, closed_directories: Collection[str]) -> list[str]:
    """Return the secret files outside the workspace: its repository's first, then by depth."""
    workspace = os.path.realpath(session.workspace.path)
    checkouts = (path for path in Path(workspace).parents if (path / ".git").exists())
    is_worktree = session.workspace.kind == WorkspaceKind.WORKTREE
    nearest = os.path.realpath(
        session.workspace.root if is_worktree else next(checkouts, Path.home())
    )
    excluded = {*_list_excluded_paths(), *closed_directories, workspace}
    candidates = set(_load_index())
    for root in {nearest, *_list_wide_roots()}:
        candidates.update(find_secret_files(root, LAUNCH_SCAN_ENTRIES, excluded))
    skipped = (workspace, *closed_directories)
    files = {
        resolved
        for file in candidates
        if not any(is_under(file, directory) for directory in skipped)
        and os.path.isfile(resolved := os.path.realpath(file))
        and not is_under(resolved, workspace)
    }
    ranked = sorted(files, key=lambda file: (not is_under(file, nearest), file.count("/"), file))
    return ranked[:MAX_MASKED_FILES]


def record_workspace_secrets(session: Session, max_entries: int) -> None:
    """Register the secret values in the session's workspace for redaction."""
    workspace = os.path.realpath(session.workspace.path)
    files = list(find_secret_files(workspace, max_entries, _list_excluded_paths()))
    files += [file for file in _load_index() if is_under(file, workspace) and is_secret_file(file)]
    workspace_secrets.record_values(session.uid, dict.fromkeys(files))
