"""Detecting that a file changed without reading it. The guard imports this: keep it small."""

import os


def get_file_version(path: str) -> list[int] | None:
    try:
        stat = os.stat(path)
    except OSError:
        return None
    return [stat.st_ctime_ns, stat.st_size, stat.st_ino]
