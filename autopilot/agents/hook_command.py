"""The command line that runs a handler of `hooks/entry.py` for this home."""

import sys

from autopilot.utils import paths


def build_hook_arguments(name: str, *arguments: str) -> list[str]:
    entry = paths.PACKAGE / "hooks" / "entry.py"
    return [sys.executable, "-I", "-S", str(entry), str(paths.get_home()), name, *arguments]
