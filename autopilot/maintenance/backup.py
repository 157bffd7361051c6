"""Creating a backup of the database and the owner's files."""

import shutil
from pathlib import Path

from autopilot.models import db
from autopilot.models.migrations import copy_database
from autopilot.settings import home
from autopilot.utils import clock, paths
from autopilot.utils.errors import AutopilotError


def create_backup(parent: Path | None = None) -> Path:
    """Return a new directory in `parent` that has the layout of a home, without `.env`."""
    db.connect(reuse_if_open=True)
    name = f"autopilot-{clock.now():%Y%m%dT%H%M%S%f}"
    directory = (parent or paths.ensure_state_directory("backups")) / name
    included = (paths.get_home() / name for name in home.DIRECTORIES)
    if any(map(directory.resolve().is_relative_to, included)):
        raise AutopilotError(f"{parent} is itself backed up; name a directory outside it")
    partial = directory.with_suffix(".partial")
    partial.mkdir(mode=0o700, parents=True)
    try:
        _copy_home(partial)
        return partial.rename(directory)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _copy_home(target: Path) -> None:
    for source in paths.get_home().iterdir():
        if source.is_file() and not source.name.startswith("."):
            shutil.copy2(source, target)
        elif source.name in home.DIRECTORIES:
            shutil.copytree(source, target / source.name, ignore_dangling_symlinks=True)
    (target / ".state").mkdir(mode=0o700)
    copy_database(paths.get_database_path(), target / ".state" / paths.get_database_path().name)
    if (attachments := paths.get_state_directory() / "attachments").is_dir():
        shutil.copytree(attachments, target / ".state" / attachments.name)


def list_excluded_directories() -> list[str]:
    """Return the directories that the owner added to the home. They may be of any size."""
    known = (*home.DIRECTORIES, "work", "cache")
    names = (path.name for path in paths.get_home().iterdir() if path.is_dir())
    return sorted(name for name in names if name not in known and not name.startswith("."))
