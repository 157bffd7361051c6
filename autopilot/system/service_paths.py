"""The name of the login service and the location of its stderr file."""

import hashlib
import os
from pathlib import Path

from autopilot.utils import paths

_PROTECTED_NAMES = ("documents", "desktop", "downloads")


def get_service_name() -> str:
    if paths.get_home() == (Path.home() / ".autopilot").resolve():
        return "autopilot"
    return f"autopilot-{hashlib.sha256(os.fsencode(paths.get_home())).hexdigest()[:8]}"


def get_launchd_label() -> str:
    return f"local.{get_service_name()}"


def get_launchd_stderr_path() -> Path:
    """Return a path that launchd can open; otherwise it does not start the job."""
    if is_protected(paths.get_home()):
        return Path.home() / "Library" / "Logs" / f"{get_launchd_label()}.log"
    return paths.get_state_directory() / "service-stderr.log"


def is_protected(path: Path) -> bool:
    """Return whether macOS denies a LaunchAgent access to `path`.

    The comparison ignores case, as the default file system of macOS does.
    """
    user_directory, target = (Path(str(item.resolve()).casefold()) for item in (Path.home(), path))
    return any(target.is_relative_to(user_directory / name) for name in _PROTECTED_NAMES)
