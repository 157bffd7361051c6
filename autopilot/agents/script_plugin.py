"""Installing a keep-going adapter as one JavaScript file, bound to this Python and this home."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from autopilot.agents.hook_command import build_hook_arguments
from autopilot.utils import paths
from autopilot.utils.errors import AutopilotError
from autopilot.utils.files import write_atomically

_HEADER = "// Installed by `autopilot install` for the home "
_CLIENT_IMPORT = 'import { callHook } from "../hook_client.js";\n'


@dataclass(frozen=True)
class ScriptPlugin:
    """Implements `Plugin`. The copy imports no file of ours, so it loads after an uninstall too."""

    display_name: str
    program: str
    package: str  # on npm
    source: Path
    target: Path
    hook_name: str

    def install_plugin(self) -> list[str]:
        if not shutil.which(os.path.expanduser(self.program)):
            raise AutopilotError(
                f"{self.program} was not found; install {self.display_name} (npm install -g "
                f"{self.package}) or give its path in autopilot.yaml"
            )
        self._require_own_target()
        write_atomically(self.target, self._render_script())
        return [f"The plugin is {self.target}. {self.display_name} loads it when it next starts."]

    def refresh_plugin(self) -> None:
        if self._starts_with(self._format_header()):
            script = self._render_script()
            if self.target.read_bytes() != script.encode():
                write_atomically(self.target, script)

    def remove_plugin(self) -> list[str]:
        self._require_own_target()
        if not self.target.exists():
            return ["The plugin is not installed."]
        self.target.unlink()
        return [f"Removed {self.target}."]

    def _starts_with(self, prefix: str) -> bool:
        return self.target.is_file() and self.target.read_bytes().startswith(prefix.encode())

    def _require_own_target(self) -> None:
        if os.path.lexists(self.target) and not self._starts_with(_HEADER):
            raise AutopilotError(f"{self.target} is another plugin; move it away, and try again")

    def _format_header(self) -> str:
        return f"{_HEADER}{json.dumps(str(paths.get_home()))}\n"

    def _render_script(self) -> str:
        """The client is not exported, because OpenCode calls every export as a plugin."""
        client = Path(__file__).with_name("hook_client.js").read_text(encoding="utf-8")
        command = json.dumps(build_hook_arguments(self.hook_name))
        prelude = f"{client.replace('export ', '')}\nconst HOOK_COMMAND = {command};\n"
        script = self.source.read_text(encoding="utf-8")
        return self._format_header() + script.replace(_CLIENT_IMPORT, prelude)
