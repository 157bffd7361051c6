"""Server-sent events that report database changes. A browser then fetches its page again."""

import asyncio
import math
import secrets
from collections.abc import AsyncIterator, Callable
from functools import partial

from starlette.requests import Request
from starlette.responses import StreamingResponse

from autopilot.models import db

# Pages are rendered in the engine's process and compete with the pass that follows a commit. An
# event is therefore delayed by this time, or by twice this time if more commits follow.
_DEBOUNCE_SECONDS = 0.12


class ChangeFeed:
    def __init__(self) -> None:
        self.version = secrets.token_hex(4)
        self._data_version = None
        self._listeners: set[Callable[[], object]] = set()

    def poll_database(self) -> float:
        """A loop step. `data_version` changes whenever another connection commits."""
        (data_version,) = db.execute_sql("PRAGMA data_version").fetchone()
        if data_version != self._data_version:
            self._data_version, self.version = data_version, secrets.token_hex(4)
            for notify in self._listeners.copy():
                notify()
        return math.inf

    async def generate_events(self) -> AsyncIterator[str]:
        changed = asyncio.Event()
        notify = partial(asyncio.get_running_loop().call_soon_threadsafe, changed.set)
        self._listeners.add(notify)
        try:
            while True:
                changed.clear()
                yield f"retry: 1000\ndata: {self.version}\n\n"
                await changed.wait()
                changed.clear()
                await asyncio.sleep(_DEBOUNCE_SECONDS)
                if changed.is_set():
                    await asyncio.sleep(_DEBOUNCE_SECONDS)
        finally:
            self._listeners.discard(notify)


changes = ChangeFeed()


async def stream_events(request: Request) -> StreamingResponse:
    return StreamingResponse(changes.generate_events(), media_type="text/event-stream")
