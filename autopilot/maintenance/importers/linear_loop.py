"""A home of eddial/autopilot: files, secrets, signal cursors and decisions."""

import io
from datetime import datetime
from pathlib import Path

import msgspec
from dotenv.parser import parse_stream

from autopilot.core.runs import health
from autopilot.core.sources.cursors import SignalCursor
from autopilot.maintenance.importers import decision_log, permissions
from autopilot.maintenance.importers.home_import import HomeImport
from autopilot.models import db
from autopilot.settings import agent_files, secrets, store
from autopilot.settings.workstreams import workstreams
from autopilot.utils import clock, paths
from autopilot.utils.files import write_atomically
from autopilot.utils.quoting import make_slug

NAME = "eddial/autopilot"
_SOURCE_DEFAULTS = {"repos_dir": "~/repos", "worktrees_dir": "~/work"}
_STATE_FILE = ".state/state.json"


class _Job(msgspec.Struct):
    last_checked: datetime | None = None


class _State(msgspec.Struct):
    jobs: dict[str, _Job] = {}
    sessions: dict[str, object] = {}


def is_home(directory: Path) -> bool:
    return any(
        (directory / name).exists() for name in ("autopilot.yaml", "workstreams", _STATE_FILE)
    )


def import_home(importer: HomeImport) -> None:
    _add_migration_warnings(importer)
    _import_state(importer)  # before the files: a running daemon would start a new signal from now
    decision_log.import_decisions(importer)
    _import_secrets(importer)
    patterns = [f"{name}/[!_.]*.md" for name in ("workstreams", "signals", "schedules", "dreams")]
    importer.copy_files("instructions.md", *patterns)
    importer.import_settings("autopilot.yaml", _SOURCE_DEFAULTS)
    for path in workstreams.list_files():
        if (importer.source / "workstreams" / path.name).exists():
            _review_workstream(importer, path)
    if "schedules/dream.md" in importer.imported:
        importer.manual_steps.append(
            "schedules/dream.md: the dream is built in now, and this text only guides it; "
            "remove the steps and keep your preferences"
        )


def _add_migration_warnings(importer: HomeImport) -> None:
    patterns = ("Library/LaunchAgents/*.plist", ".config/systemd/user/*.service")
    files = [path for pattern in patterns for path in Path.home().glob(pattern) if path.is_file()]
    schedulers = [
        str(path)
        for path in files
        if all(word in path.read_bytes() for word in (b"autopilot", b"tick"))
    ]
    link = agent_files.get_claude_config_directory() / "skills" / "autopilot"
    location = ", ".join(schedulers) or "a LaunchAgent, a systemd timer or a line in `crontab -l`"
    importer.manual_steps += [
        f"Stop the old scheduler ({location}) before `autopilot up`, or both will file and launch",
        f"Remove the old plugin's link, {link}, if it exists, and then run `autopilot install`",
    ]


def _import_state(importer: HomeImport) -> None:
    try:
        state = msgspec.json.decode(
            importer.read_file(_STATE_FILE, 16 * store.MAX_BYTES) or "{}", type=_State
        )
    except msgspec.DecodeError as error:
        importer.manual_steps.append(
            f"{_STATE_FILE} cannot be read ({error}), so signals start from now"
        )
        return
    for name, job in state.jobs.items():
        kind, _, signal = name.partition(":")
        if kind == "signal" and job.last_checked:
            _advance_cursor(importer, f"signal:{make_slug(signal)}", job.last_checked.astimezone())
    if state.sessions:
        importer.manual_steps.append(
            f"The sessions of {', '.join(state.sessions)} stay with the old tool; close them, and "
            "start an issue again for a session here"
        )


def _advance_cursor(importer: HomeImport, name: str, read_until: datetime) -> None:
    with db.atomic():
        job = health.ensure_job(name)
        cursor = job.read_cursor(SignalCursor)
        if not cursor.last_checked or cursor.last_checked < read_until:
            # No overlap with what the old tool read, since its items have no ids to match.
            cursor.began = cursor.last_checked = read_until
            job.write_cursor(cursor)
            importer.imported.append(f"the cursor of {name}, {clock.format_local_time(read_until)}")


def _import_secrets(importer: HomeImport) -> None:
    existing, file, added = secrets.read_env_file(), paths.get_home() / ".env", []
    for line in parse_stream(io.StringIO(importer.read_file(".env") or "")):
        if line.key and line.value and line.key not in existing:
            added.append(line.original.string.strip())
            importer.imported.append(f"{line.key} in .env")
        elif line.key and line.value and line.value != existing[line.key]:
            importer.manual_steps.append(
                f"{line.key} has another value in .env here, which is kept"
            )
    if added:
        write_atomically(file, "\n".join([store.read_text(file).rstrip(), *added, ""]))


def _review_workstream(importer: HomeImport, path: Path) -> None:
    if not (workstream := workstreams.load_all().get(make_slug(path.stem))):
        return
    name = f"workstreams/{path.name}"
    if workstream.settings.repo == "autopilot":
        importer.manual_steps.append(
            f"{name}: `repo: autopilot` meant the old engine; remove it or give a path"
        )
    if workstream.settings.guard and not workstream.settings.allow:
        for line, sentence, rule in permissions.find_permission_sentences(
            importer.read_file(name) or ""
        ):
            importer.manual_steps.append(
                f'{name}:{line}: "{sentence}" now waits for your approval each time, unless the '
                f"front matter has `allow: [{rule}]`"
            )
