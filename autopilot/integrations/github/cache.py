"""Responses with their ETags, stored on disk so that `tick` and restarts spend no quota."""

import hashlib
from contextlib import suppress
from pathlib import Path

import msgspec

from autopilot.utils import paths
from autopilot.utils.files import write_atomically

MAX_PAGES = 1000


class Page(msgspec.Struct):
    text: str
    etag: str | None
    next: str | None
    fresh_until: float = msgspec.field(default=0, name="rests_until")  # from `X-Poll-Interval`
    sso: str = ""  # the `X-GitHub-SSO` header: organisations that the token may not see


def _get_page_path(key: str) -> Path:
    return (
        paths.ensure_state_directory("github", "pages") / hashlib.sha256(key.encode()).hexdigest()
    )


def read_page(key: str) -> Page | None:
    try:
        return msgspec.json.decode(_get_page_path(key).read_bytes(), type=Page)
    except FileNotFoundError, msgspec.DecodeError:
        return None


def store_page(key: str, page: Page) -> None:
    file = _get_page_path(key)
    write_atomically(file, msgspec.json.encode(page).decode())
    if len(files := list(file.parent.glob("[!.]*"))) > MAX_PAGES:
        with suppress(FileNotFoundError):  # another thread is pruning too
            for expired in sorted(files, key=lambda path: path.stat().st_mtime)[: MAX_PAGES // 10]:
                expired.unlink()
