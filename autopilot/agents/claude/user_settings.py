"""How the user's Claude settings would widen the sandbox, and how a launch prevents that.

Claude Code merges the lists of all its settings, so a launch cannot replace an entry, only deny it.
If a denial would also remove what the session needs, the user's settings are not loaded at all.
"""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from autopilot.agents.claude import executable
from autopilot.agents.claude.executable import Options
from autopilot.policy import hosts
from autopilot.policy.guard import is_under
from autopilot.utils import paths
from autopilot.utils.files import write_atomically

_NON_WIDENING_KEYS = {
    *("enabled", "failIfUnavailable", "autoAllowBashIfSandboxed", "allowUnsandboxedCommands"),
    *("credentials", "ignoreViolations", "ripgrep", "bwrapPath", "socatPath"),
    *("filesystem.denyRead", "filesystem.denyWrite", "network.deniedDomains"),
    *("network.strictAllowlist", "network.allowAllUnixSockets", "network.allowLocalBinding"),
}
_OVERRIDABLE_KEYS = {
    *("excludedCommands", "filesystem.allowWrite", "filesystem.allowRead"),
    *("network.allowedDomains", "enableWeakerNestedSandbox"),
}
_UNFLATTENED_KEYS = ("credentials", "ignoreViolations", "ripgrep")
_SIGN_IN_KEYS = ("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "env", "model")
_MANAGED_DIRECTORIES = ("/etc/claude-code", "/Library/Application Support/ClaudeCode")
_GUARD_KEYS = {"sandbox", "permissions", "hooks", "allowManagedHooksOnly", "disableAllHooks"}

_Entries = dict[str, Any]  # by dotted key, such as `sandbox.network.allowedDomains`


@dataclass
class SettingsOverrides:
    deny_write: list[str] = field(default_factory=list)
    deny_hosts: list[str] = field(default_factory=list)
    disguise_commands: bool = False
    too_wide: list[str] = field(default_factory=list)  # entries that no denial can cancel


def read_settings(path: Path | None = None) -> dict[str, Any]:
    """Return `{}` for an unreadable file, which Claude Code also ignores."""
    try:
        return dict(
            json.loads((path or executable.get_settings_path()).read_text(encoding="utf-8-sig"))
        )
    except OSError, ValueError, TypeError:
        return {}


def has_weaker_sandbox() -> bool:
    return bool(_flatten_settings(read_settings()).get("sandbox.enableWeakerNestedSandbox"))


def compute_overrides(
    writable_paths: Sequence[str], secret_paths: Sequence[str], allowed_hosts: Sequence[str]
) -> SettingsOverrides:
    """`writable_paths` and `allowed_hosts` are the access that the session should have."""
    overrides, settings = SettingsOverrides(), read_settings()
    entries = _flatten_settings({key: settings.get(key) for key in ("sandbox", "permissions")})
    for key, value in entries.items():
        group, _, name = key.partition(".")
        if group == "sandbox" and value and name not in _NON_WIDENING_KEYS | _OVERRIDABLE_KEYS:
            overrides.too_wide.append(key)
    _override_write_access(overrides, entries, writable_paths)
    _check_read_access(overrides, entries, secret_paths)
    _override_hosts(overrides, entries, allowed_hosts)
    _override_excluded_commands(overrides, entries)
    return overrides


def _override_write_access(
    overrides: SettingsOverrides, entries: _Entries, writable_paths: Sequence[str]
) -> None:
    values = _get_list(entries, "sandbox.filesystem.allowWrite")
    values += _get_list(entries, "permissions.additionalDirectories")
    for entry in values + _match_allow_rules(entries, r"(?:Edit|Write)\((.+)\)"):
        if not (directory := _resolve_fixed_prefix(entry)) or any(
            is_under(directory, path) for path in writable_paths
        ):
            continue
        if any(is_under(path, directory) for path in writable_paths):
            overrides.too_wide.append(f"writing to {entry}")
        else:
            overrides.deny_write.append(directory)


def _check_read_access(
    overrides: SettingsOverrides, entries: _Entries, secret_paths: Sequence[str]
) -> None:
    for entry in _get_list(entries, "sandbox.filesystem.allowRead"):
        directory = _resolve_fixed_prefix(entry)
        if directory and any(
            is_under(directory, path) or is_under(path, directory) for path in secret_paths
        ):
            overrides.too_wide.append(f"reading {entry}")


def _override_hosts(
    overrides: SettingsOverrides, entries: _Entries, allowed_hosts: Sequence[str]
) -> None:
    values = _get_list(entries, "sandbox.network.allowedDomains")
    host_names = [entry.partition(":")[0] for entry in allowed_hosts]
    for host in values + _match_allow_rules(entries, r"WebFetch\(domain:(.+)\)"):
        if hosts.matches_host_patterns(host.lower(), list(allowed_hosts)):
            continue
        if host == "*" or any(hosts.matches_host_patterns(name, [host]) for name in host_names):
            overrides.too_wide.append(f"reaching {host}")
        else:
            overrides.deny_hosts.append(host)


def _override_excluded_commands(overrides: SettingsOverrides, entries: _Entries) -> None:
    """The guard wraps each command in `eval`, so a pattern that can match that is too wide."""
    for pattern in _get_list(entries, "sandbox.excludedCommands"):
        overrides.disguise_commands = True
        if pattern.strip().startswith(("*", "e*", "ev")):
            overrides.too_wide.append(f"excluding {pattern}")


def _get_list(entries: _Entries, key: str) -> list[str]:
    return [str(item) for item in value] if isinstance(value := entries.get(key), list) else []


def _match_allow_rules(entries: _Entries, pattern: str) -> list[str]:
    rules = "\n".join(_get_list(entries, "permissions.allow"))
    return re.findall(f"^{pattern}$", rules, re.MULTILINE)


def _flatten_settings(settings: dict[str, Any], prefix: str = "") -> _Entries:
    entries: _Entries = {}
    for key, value in settings.items():
        if isinstance(value, dict) and key not in _UNFLATTENED_KEYS:
            entries |= _flatten_settings(value, f"{prefix}{key}.")
        else:
            entries[prefix + key] = value
    return entries


def _resolve_fixed_prefix(entry: str) -> str:
    """Return the part of `entry` before any glob, or `""` if it is in the working directory."""
    prefix = re.sub(r"[^/]*[*?\[].*", "", entry)
    if not prefix.startswith(("/", "~")):
        return "/" if ".." in prefix else ""
    return os.path.realpath(os.path.expanduser(re.sub("^/+", "/", prefix)))


def build_settings_options(overrides: SettingsOverrides, session_uid: str) -> Options:
    """Never load the repository's settings, whose hooks and MCP servers run unsandboxed."""
    if not overrides.too_wide:
        # A skill's inline commands bypass the hooks, so the guard cannot wrap them.
        inline = {"disableSkillShellExecution": True} if overrides.disguise_commands else {}
        return Options(["--setting-sources", "user"], settings=inline)
    servers_file = paths.ensure_session_directory(session_uid) / "user-servers.json"
    write_atomically(
        servers_file, json.dumps({"mcpServers": executable.read_state().get("mcpServers", {})})
    )
    settings = read_settings()
    sign_in_settings = {key: settings[key] for key in _SIGN_IN_KEYS if key in settings}
    deny_rules = _flatten_settings(settings).get("permissions.deny", [])
    arguments = ["--setting-sources", "", "--mcp-config", str(servers_file)]
    return Options(arguments, settings=sign_in_settings | {"permissions": {"deny": deny_rules}})


def list_warnings(overrides: SettingsOverrides) -> list[str]:
    """Return one `problem; remedy` line for each setting that affects guarded sessions."""
    settings, file, lines = read_settings(), executable.get_settings_path(), []
    if overrides.too_wide:
        lines.append(
            f"{file} allows {', '.join(overrides.too_wide)}, which a launch cannot take back, so "
            "guarded sessions start without your skills, plugins and hooks; narrow it to have them"
        )
    else:
        if settings.get("hooks") or any((settings.get("enabledPlugins") or {}).values()):
            lines.append(
                f"the hooks and plugins in {file} run outside the sandbox, in workspaces too; "
                "keep none that runs a workspace's files"
            )
        if rules := _flatten_settings(settings).get("permissions.ask"):
            lines.append(
                f"{file} has ask rules ({', '.join(map(str, rules))}), and in a guarded session "
                "these deny a call even once you approve it; remove those that sessions need"
            )
        if has_weaker_sandbox():
            lines.append(f"{file} asks for the weaker nested sandbox; remove it if you can")
    for directory in _MANAGED_DIRECTORIES:
        if (
            read_settings(managed_file := Path(directory, "managed-settings.json")).keys()
            & _GUARD_KEYS
        ):
            lines.append(f"{managed_file} overrides the guard's settings; ask whoever manages it")
    return lines
