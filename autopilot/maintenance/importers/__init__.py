"""Importing another tool's home. The source is only read, and an import is idempotent."""

from pathlib import Path

from autopilot.maintenance.importers import linear_loop, task_queue
from autopilot.maintenance.importers.home_import import HomeImport
from autopilot.settings import home
from autopilot.settings.problems import list_home_problems
from autopilot.utils import locks, paths
from autopilot.utils.errors import AutopilotError


def import_home(path: Path) -> HomeImport:
    source = path.expanduser().resolve()
    if linear_loop.is_home(source / "home"):  # `path` is the tool's checkout
        source = source / "home"
    if source.is_relative_to(paths.get_home()) or paths.get_home().is_relative_to(source):
        raise AutopilotError(f"{source} overlaps the home; set AUTOPILOT_HOME to a new directory")
    tool = next((tool for tool in (linear_loop, task_queue) if tool.is_home(source)), None)
    if not tool:
        raise AutopilotError(
            f"{source} is not a home of {linear_loop.NAME} or {task_queue.NAME}; name the "
            "directory that contains autopilot.yaml, or ~/.claude-autopilot"
        )
    home.create_home()
    importer = HomeImport(tool.NAME, source)
    with locks.acquire_lock("import"):
        tool.import_home(importer)
    importer.manual_steps = list(dict.fromkeys(importer.manual_steps + list_home_problems()))
    return importer
