"""Wake-ups by topic, through a FIFO that the daemon reads.

A topic is a table name. After a commit, the writer sends the names of the tables that its SQL
wrote, and the daemon wakes the loops that have read one of them. Both sets are derived from the
statements that ran, so no caller declares a topic.
"""

import os
from collections.abc import Callable, Iterable

from autopilot.utils import string_paths
lazy from autopilot.utils import paths

ALL_TOPICS = "."  # for a change outside the database, such as a settings file
_ATOMIC_WRITE_BYTES = 512  # PIPE_BUF on macOS: a longer message could interleave with another
_READ_BYTES = 65536
_BACKLOG_BYTES = 2048  # with this much unread, the FIFO may have been full and dropped a message


def find_written_tables(sql: str) -> list[str]:
    """Return the tables that `sql` writes. Values are bound, so keywords occur only as syntax."""
    if sql.startswith("SELECT"):
        return []
    words = sql.lower().replace('"', " ").replace("(", " ").split()
    tables = []
    for index, word in enumerate(words):
        if word in ("into", "update", "delete"):
            following = words[index + 1 : index + 4]
            # The name comes after `DELETE FROM` or `UPDATE OR IGNORE`.
            offset = 1 if word == "delete" else 2 if following[:1] == ["or"] else 0
            tables += following[offset : offset + 1]
    return [table for table in tables if table != "set"]  # from an upsert's `DO UPDATE SET`


def wake_daemon(topics: Iterable[str] = (ALL_TOPICS,)) -> None:
    message = "".join(f"{topic} " for topic in topics).encode()
    if not message or (descriptor := _open_fifo()) is None:
        return
    try:
        os.write(descriptor, message if len(message) <= _ATOMIC_WRITE_BYTES else b".")
    except BlockingIOError, BrokenPipeError:  # the FIFO is full, or the daemon has just exited
        pass
    finally:
        os.close(descriptor)


def is_daemon_running() -> bool:
    if (descriptor := _open_fifo()) is None:
        return False
    os.close(descriptor)
    return True


def create_wake_listener() -> Callable[[], set[str]]:
    """Return a function that blocks until topics arrive. Only the daemon may call this."""
    path = paths.ensure_state_directory() / "wake"
    if not path.exists():
        os.mkfifo(path, 0o600)
    descriptor = os.open(path, os.O_RDWR)  # also as a writer, so that it never reads end of file

    def read_topics() -> set[str]:
        messages = os.read(descriptor, _READ_BYTES).decode(errors="replace")
        if ALL_TOPICS in messages or len(messages) >= _BACKLOG_BYTES:
            return {ALL_TOPICS}
        return set(messages.split())

    return read_topics


def _open_fifo() -> int | None:
    try:
        return os.open(string_paths.get_state_path("wake"), os.O_WRONLY | os.O_NONBLOCK)
    except OSError:  # the FIFO does not exist, or has no reader
        return None
