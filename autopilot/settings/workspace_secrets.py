"""The secret values in workspaces' `.env` files and private keys, stored for redaction.

Values are stored, not paths, because a session can quote a file after it has changed or deleted it.
"""

import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

lazy from dotenv.parser import parse_stream

from autopilot.policy.secret_files import is_env_name
from autopilot.utils import paths
from autopilot.utils.file_versions import get_file_version
from autopilot.utils.files import write_atomically

MAX_FILE_BYTES = 256 * 1024
MAX_VALUES = 2000  # per session
_SECRET_NAME = re.compile(
    r"SECRET|TOKEN|PASSW|PASSPHRASE|CREDENTIAL|KEYS?(_|$)|(^|_)(PASS|PWD|PW|PAT|SALT|DSN|AUTH)$",
    re.IGNORECASE,
)
_URL = re.compile(r"[a-z][a-z0-9+.:-]{0,30}://([^/?#]*)(.*)", re.IGNORECASE | re.DOTALL)
_LONG_WORD = re.compile(r"[A-Za-z0-9]{16,}")
_KEY_LINE = re.compile(r"[A-Za-z0-9+/=]{40,}")
# Development defaults. Redacting them would corrupt ordinary sentences.
_PLACEHOLDERS = {"password", "postgres", "secret", "changeme", "example", "development", "default"}


def get_directory() -> Path:
    """Return the directory that holds one `SESSION_UID.json` per session with secrets."""
    return paths.get_state_directory() / "workspace-secrets"


def record_values(session_uid: str, files: Iterable[str]) -> None:
    """Add the secret values in `files` to those stored for the session."""
    target = get_directory() / f"{session_uid}.json"
    stored = _read_values(str(target))
    extracted = (value for file in files for value in _extract_values(file))
    values = tuple(dict.fromkeys((*stored, *extracted)))[:MAX_VALUES]
    if values != stored:
        write_atomically(target, json.dumps(values))


def load_values() -> set[str]:
    """Return the stored values of all sessions."""
    try:
        with os.scandir(get_directory()) as entries:
            files = [entry.path for entry in entries if entry.name.endswith(".json")]
    except OSError:
        return set()
    return {value for file in files for value in _read_values(file)}


def _read_values(file: str) -> tuple[str, ...]:
    try:
        return _parse_values(file, tuple(get_file_version(file) or ()))
    except FileNotFoundError:
        return ()


@lru_cache(1024)
def _parse_values(file: str, file_version: tuple[int, ...]) -> tuple[str, ...]:
    return tuple(json.loads(Path(file).read_bytes()))


def _extract_values(file: str) -> Iterator[str]:
    try:
        with open(file, encoding="utf-8-sig", errors="replace") as stream:
            text = stream.read(MAX_FILE_BYTES)
    except OSError:
        return
    if "PRIVATE KEY" in text or text.startswith("PuTTY"):
        yield from _KEY_LINE.findall(text.replace("\\n", "\n"))
    if is_env_name(os.path.basename(file)):
        for binding in parse_stream(io.StringIO(text)):
            if binding.key and binding.value:
                found = _select_secrets(binding.key, binding.value)
                yield from (value for value in found if value.lower() not in _PLACEHOLDERS)


def _select_secrets(name: str, value: str) -> list[str]:
    """Return the secret parts of one variable. `NODE_ENV=production` has none."""
    if url := _URL.fullmatch(value):
        user, _, password = url[1].rpartition("@")[0].partition(":")
        found = [password, unquote(password)] if password else []
        return found + _find_random_words(f"{user} {url[2]}")
    if _SECRET_NAME.search(name) or _find_random_words(value):
        return [value]
    return []


def _find_random_words(text: str) -> list[str]:
    return [word for word in _LONG_WORD.findall(text) if not (word.isalpha() or word.isdigit())]
