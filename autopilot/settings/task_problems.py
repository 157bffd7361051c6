"""The problems of task files. Only files that changed since they were indexed are parsed."""

from pathlib import Path

from autopilot.settings import task_index
from autopilot.settings.task_index import IndexEntry
from autopilot.utils import locks
lazy from autopilot.settings.tasks import read_task_file


def list_task_problems() -> list[str]:
    """Return the problems of the task files in the home and in the working directory."""
    versions, index = task_index.get_file_versions(Path.cwd()), task_index.load_index()
    changed = {}
    for file, version in versions.items():
        if file not in index or index[file].version != version:
            problem = read_task_file(file).problem
            changed[file] = IndexEntry(version, [problem] if problem else [], queued=False)
    if changed:
        with locks.acquire_lock(task_index.LOCK, wait=False) as acquired:
            if acquired and task_index.load_index() == index:
                task_index.save_index(index | changed)
    return [problem for file in versions for problem in (changed.get(file) or index[file]).problems]
