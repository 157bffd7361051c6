"""The locations of task files, and an index of their last parsed versions.

Parsing 10,000 tasks takes seconds, so `status` and `list` compare each file with this index and
parse only those that changed. It is a cache: without it, everything is read once more.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

from autopilot.utils import paths
lazy from autopilot.utils.files import write_atomically

LOCK = "task-files"
_SUFFIXES = (".yaml", ".yml")


class IndexEntry(NamedTuple):
    version: str
    problems: list[str]
    queued: bool  # the valid tasks of this version are queued


def list_task_roots(project: Path | None) -> list[Path]:
    """The home, and the `.autopilot` of a project, unless that is another Autopilot's home."""
    # A link is not followed here, or a repository could choose the project directory.
    project_root = project and project.resolve() / ".autopilot"
    return [
        paths.get_home(),
        *([project_root] if project_root and not _is_home(project_root.resolve()) else []),
    ]


def _is_home(directory: Path) -> bool:
    return directory in (paths.get_home(), Path.home().resolve() / ".autopilot")


def get_file_versions(project: Path | None) -> dict[str, str]:
    """Map each task file's path to a string that changes when the file does."""
    versions = {}
    for root in list_task_roots(project):
        files = [f"{root}/tasks{suffix}" for suffix in _SUFFIXES]
        with suppress(FileNotFoundError, NotADirectoryError):
            names = (name for name in sorted(os.listdir(root / "tasks")) if name[0] not in "_.")
            files += [f"{root}/tasks/{name}" for name in names if name.lower().endswith(_SUFFIXES)]
        for file in files:
            if version := get_file_version(file):
                versions[file] = version
    return versions


def get_file_version(file: str) -> str | None:
    try:
        stat = os.stat(file)
    except OSError:
        return None
    # A repository can hold a link to /dev/zero, which would be read without end.
    return f"{stat.st_ctime_ns} {stat.st_size} {stat.st_ino}" if S_ISREG(stat.st_mode) else None


def load_index() -> dict[str, IndexEntry]:
    try:
        saved = json.loads((paths.get_state_directory() / "task-files.json").read_bytes())
    except OSError, ValueError:
        return {}
    return {file: IndexEntry(*values) for file, values in saved.items()}


def save_index(index: dict[str, IndexEntry]) -> None:
    """The caller must hold `LOCK`."""
    with suppress(OSError):  # on a full disk, continue without the index
        write_atomically(paths.ensure_state_directory() / "task-files.json", json.dumps(index))
