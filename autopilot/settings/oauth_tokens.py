"""OAuth tokens. They are under `.state`, which no session can read and no backup copies."""

import hashlib
from functools import lru_cache
from pathlib import Path

import msgspec

from autopilot.utils import paths
from autopilot.utils.file_versions import get_file_version
from autopilot.utils.files import write_atomically

_DIRECTORY_NAME = "oauth"


class Tokens(msgspec.Struct, frozen=True):
    access_token: str
    refresh_token: str
    expires_at: float  # of `access_token`, in seconds since the epoch


def get_storage_name(grant_id: str) -> str:
    return hashlib.sha256(grant_id.encode()).hexdigest()[:16]


def load_tokens(grant_id: str) -> Tokens | None:
    return _load_file(_get_path(grant_id))


def save_tokens(grant_id: str, tokens: Tokens) -> None:
    """The file is created with mode 0600."""
    paths.ensure_state_directory(_DIRECTORY_NAME)
    write_atomically(_get_path(grant_id), msgspec.json.encode(tokens).decode())


def load_values() -> set[str]:
    """Return every stored token, for redaction."""
    files = (paths.get_state_directory() / _DIRECTORY_NAME).glob("*.json")
    stored = filter(None, map(_load_file, files))
    return {value for tokens in stored for value in (tokens.access_token, tokens.refresh_token)}


def _get_path(grant_id: str) -> Path:
    return paths.get_state_directory() / _DIRECTORY_NAME / f"{get_storage_name(grant_id)}.json"


def _load_file(path: Path) -> Tokens | None:
    """Return None for a missing or corrupt file. A new sign-in replaces it."""
    try:
        return _parse_file(path, tuple(get_file_version(str(path)) or ()))
    except FileNotFoundError, msgspec.DecodeError:
        return None


@lru_cache(64)
def _parse_file(path: Path, file_version: tuple[int, ...]) -> Tokens:
    return msgspec.json.decode(path.read_bytes(), type=Tokens)
