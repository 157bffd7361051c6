"""A workspace's CLAUDE.md and skills, without its settings.

Excluding a repository's settings excludes these too, so other options load them. Skills are
copied and filtered, because their front matter can declare hooks, which run outside the sandbox.
"""

import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import yaml

from autopilot.agents.claude.executable import Options

MAX_BYTES = 20 * 2**20
_DESCRIPTIVE_KEYS = (
    *("name", "description", "when_to_use", "argument-hint"),
    *("disable-model-invocation", "user-invocable"),
)
_IMPORT_PATTERN = re.compile(r"(?<!\S)@((?:\\ |[^\s\\#\0])+)")
_FRONT_MATTER_PATTERN = re.compile(r"\s*---\s*\n(.*?)^---[^\n]*", re.DOTALL | re.MULTILINE)


def build_context_options(workspace: Path, plugin_directory: Path) -> Options:
    return _build_memory_options(workspace) + _build_skill_options(workspace, plugin_directory)


def _build_memory_options(workspace: Path) -> Options:
    """Claude Code reads these itself, so a link out of the workspace could expose a secret."""
    memory_files = [workspace / name for name in ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md")]
    memory_files += [workspace / ".claude/CLAUDE.md", *workspace.glob(".claude/rules/**/*")]
    if not all(path.resolve().is_relative_to(workspace) for path in memory_files):
        return Options()
    environment = {"CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD": "1"}
    settings = {"claudeMdExcludes": _list_external_imports(memory_files, workspace)}
    return Options(["--add-dir", str(workspace)], environment, settings)


def _list_external_imports(files: list[Path], workspace: Path) -> list[str]:
    """Return the imports from outside `workspace`. Each would open a dialog at launch."""
    external_paths, visited, pending = set(), set(), list(files)
    while pending:
        file = pending.pop()
        if (real_path := Path(os.path.realpath(file))) in visited or not os.path.isfile(real_path):
            continue
        visited.add(real_path)
        if not real_path.is_relative_to(workspace):
            external_paths |= {os.path.normpath(file), str(real_path)}
        elif real_path.stat().st_size <= MAX_BYTES:
            names = _IMPORT_PATTERN.findall(real_path.read_text("utf-8", "replace"))
            pending += [
                real_path.parent / os.path.expanduser(name.replace("\\ ", " ")) for name in names
            ]
    return sorted(external_paths)


def _build_skill_options(workspace: Path, plugin_directory: Path) -> Options:
    shutil.rmtree(plugin_directory, ignore_errors=True)
    source, remaining_bytes = workspace / ".claude" / "skills", MAX_BYTES
    for file in _iter_skill_files(source, workspace):
        if (remaining_bytes := remaining_bytes - file.stat().st_size) < 0:
            break
        target = plugin_directory / "skills" / file.relative_to(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        if file.name.lower() == "skill.md":
            target.write_text(
                _filter_front_matter(file.read_text("utf-8-sig", "replace")), encoding="utf-8"
            )
        else:
            shutil.copy(file, target)
    if not plugin_directory.exists():
        return Options()
    (plugin_directory / ".claude-plugin").mkdir()
    (plugin_directory / ".claude-plugin" / "plugin.json").write_text(
        json.dumps({"name": "workspace"})
    )
    return Options(["--plugin-dir", str(plugin_directory)])


def _iter_skill_files(source: Path, workspace: Path) -> Iterator[Path]:
    for manifest in sorted(source.glob("*/SKILL.md")):
        if not manifest.resolve().is_relative_to(workspace):
            continue
        for directory, _, names in os.walk(manifest.parent):
            files = (Path(directory, name) for name in names)
            yield from (
                file
                for file in files
                if file.is_file() and file.resolve().is_relative_to(workspace)
            )


def _filter_front_matter(text: str) -> str:
    """Return the skill `text` with only the descriptive keys of its front matter."""
    match = _FRONT_MATTER_PATTERN.match(text)
    front_matter = match[1] if match else ""
    try:
        values = dict(yaml.load(front_matter, yaml.BaseLoader) or {})
    except yaml.YAMLError, ValueError, TypeError:  # Claude Code accepts a colon in a description
        values = dict(re.findall(r"^([\w-]+): *(.+)", front_matter, re.MULTILINE))
    descriptive_values = {
        key: values[key] for key in _DESCRIPTIVE_KEYS if isinstance(values.get(key), str)
    }
    lines = [
        f"{key}: {json.dumps(value)}".replace("---", "- -")
        for key, value in descriptive_values.items()
    ]
    return "\n".join(["---", *lines, "---", text[match.end() :] if match else text])
