"""Installing the Claude Code plugin. Claude Code loads any plugin in its `skills` directory.

The hooks must name this interpreter and this home, so the plugin is a copy rather than a link.
"""

import json
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

from autopilot.agents.claude import executable
from autopilot.agents.claude.executable import BLOCK_CAP
from autopilot.utils import paths
from autopilot.utils.errors import AutopilotError
from autopilot.utils.files import write_atomically

SOURCE_DIRECTORY = Path(__file__).parent / "plugin_files"
_HOOK_EVENTS = ("SessionStart", "UserPromptSubmit", "Stop", "StopFailure", "SessionEnd")
_MARKER_FILE = ".installed-by-autopilot"
_LAUNCHER_FILE = "bin/autopilot"


def get_plugin_directory() -> Path:
    return executable.get_config_directory() / "skills" / "autopilot"


def build_plugin_hook_command() -> str:
    """Python exits with 2 if its script is missing, which Claude Code takes to block the prompt."""
    return f'[ -n "$AUTOPILOT_SESSION" ] || {executable.build_hook_command("plugin")} || exit 1'


def install_plugin() -> list[str]:
    """Install or update the plugin, and return messages for the user."""
    directory, settings = _require_plugin_directory(), _load_settings()
    _sync_files(directory)
    messages = [f"The plugin is in {directory}. Claude Code loads it when it next starts."]
    environment = settings.get("env", {})
    if missing := {name: value for name, value in BLOCK_CAP.items() if name not in environment}:
        _save_settings(settings | {"env": environment | missing})
        messages.append(
            f"It also set {', '.join(missing)} in {executable.get_settings_path()}, since Claude "
            "Code would otherwise end keep-going after eight turns in a row that use no tool."
        )
    return messages


def refresh_plugin() -> None:
    """Reinstall a plugin that another installation or version wrote for this home.

    A plugin that is absent, or that belongs to another home, is left unchanged.
    """
    directory = get_plugin_directory()
    launcher = directory / _LAUNCHER_FILE
    if directory.is_symlink() or not ((directory / _MARKER_FILE).exists() and launcher.exists()):
        return
    if launcher.read_bytes().startswith(_format_launcher_prefix().encode()):
        _sync_files(directory)


def remove_plugin() -> list[str]:
    directory, settings = _require_plugin_directory(), _load_settings()
    if not directory.exists():
        return ["The plugin is not installed."]
    environment = settings.get("env", {})
    remaining = {name: value for name, value in environment.items() if BLOCK_CAP.get(name) != value}
    if remaining != environment:
        del settings["env"]
        _save_settings(settings | ({"env": remaining} if remaining else {}))
    shutil.rmtree(directory)
    return [f"Removed {directory}."]


def _sync_files(directory: Path) -> None:
    """Write the files that differ, and delete the commands that this version does not have."""
    files = {_MARKER_FILE: ""} | _render_files()
    for name, text in files.items():
        path = directory / name
        if not path.is_file() or path.read_bytes() != text.encode():
            write_atomically(path, text)
    (directory / _LAUNCHER_FILE).chmod(0o755)
    for path in directory.glob("commands/*"):
        if f"commands/{path.name}" not in files:
            path.unlink()


def _render_files() -> dict[str, str]:
    files = {
        str(path.relative_to(SOURCE_DIRECTORY)): path.read_text(encoding="utf-8")
        for path in sorted(SOURCE_DIRECTORY.rglob("*"))
        if path.is_file()
    }
    options = executable.Options()
    for event in _HOOK_EVENTS:
        options += executable.build_hook_options(event, build_plugin_hook_command())
    # A plugin's `bin` is on the PATH of Claude's commands; a virtual environment may not be.
    launcher = f'{_format_launcher_prefix()}{shlex.quote(sys.executable)} -I -m autopilot "$@"\n'
    return files | {
        "hooks/hooks.json": json.dumps({"hooks": options.settings["hooks"]}, indent=2),
        _LAUNCHER_FILE: launcher,
    }


def _format_launcher_prefix() -> str:
    """Every version starts the launcher this way, so it identifies the plugin's home."""
    return f"#!/bin/sh\nAUTOPILOT_HOME={shlex.quote(str(paths.get_home()))} exec "


def _require_plugin_directory() -> Path:
    """Return the plugin's directory, or raise if it holds files that Autopilot did not write."""
    path = get_plugin_directory()
    if path.is_symlink() or (any(path.glob("*")) and not (path / _MARKER_FILE).exists()):
        raise AutopilotError(f"{path} is another plugin or skill; move it away, and try again")
    return path


def _load_settings() -> dict[str, Any]:
    path = executable.get_settings_path()
    try:
        settings = json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise AutopilotError(f"{path} is not JSON ({error}); fix it, and try again") from None
    if not (isinstance(settings, dict) and isinstance(settings.get("env", {}), dict)):
        raise AutopilotError(f"{path} and its `env` must be JSON objects; fix it, and try again")
    return settings


def _save_settings(settings: dict[str, Any]) -> None:
    text = json.dumps(settings, indent=2, ensure_ascii=False) + "\n"
    write_atomically(executable.get_settings_path(), text)
