"""The build hook that packages the example files listed in `home/MANIFEST`, and no others."""

from pathlib import Path
from typing import Any, override

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

EXAMPLES = "autopilot/_home"  # a symlink to home/ in a checkout, and a directory in an sdist


class ExampleHomeHook(BuildHookInterface):
    @override
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        directory = Path(self.root, EXAMPLES)
        for name in ["MANIFEST", *(directory / "MANIFEST").read_text(encoding="utf-8").split()]:
            build_data["force_include"][str(directory / name)] = f"{EXAMPLES}/{name}"
