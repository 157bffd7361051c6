"""A complete source in one file: each text file in a directory is an item."""

from collections.abc import Iterator
from pathlib import Path
from typing import override

from autopilot.core.sources import Item, Page, Source, Window
from autopilot.settings.signals import SignalSettings
from autopilot.utils.errors import AutopilotError


class NotesSettings(SignalSettings, frozen=True, kw_only=True):
    directory: str
    """The directory to read."""
    max_characters: int = 100
    """How much of each note is read."""


class NotesSource(Source[NotesSettings]):
    @override
    def fetch_pages(self, window: Window) -> Iterator[Page]:
        limit = self.signal.settings.max_characters
        notes = self._list_notes()
        yield Page([Item(note.name, note.stem, body=note.read_text()[:limit]) for note in notes])

    @override
    def check_connection(self) -> str:
        return f"{len(self._list_notes())} notes"

    def _list_notes(self) -> list[Path]:
        if not (directory := Path(self.signal.settings.directory)).is_dir():
            raise AutopilotError(f"{directory.name} is not a directory; create it")
        return sorted(directory.glob("*.txt"))
