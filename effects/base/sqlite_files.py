"""Recognises a SQLite database and its side files, which are only valid together."""

import os
from contextlib import suppress

from takeback.store.blobs.store import Blobs, Damaged
from takeback.store.snapshots.chunks import stored_chunks
from takeback.store.snapshots.trees import FILE, Entry

SIDE_FILES = ("-wal", "-journal", "-shm")
_MAGIC = b"SQLite format 3\0"
_PAGE = 512


def database_of(path: str) -> str:
    return path.rpartition("-")[0] if path.endswith(SIDE_FILES) else path


def members_of(database: str) -> list[str]:
    return [database, *(database + side for side in SIDE_FILES)]


def holds_a_database(blobs: Blobs, entry: Entry | None) -> bool:
    """Whether a stored file is a SQLite database. An empty file is: it is what SQLite starts with."""
    if entry and entry.kind == FILE and entry.size % _PAGE == 0:
        with suppress(Damaged):
            return not entry.size or next(stored_chunks(blobs, entry)).startswith(_MAGIC)
    return False


def holders_of(paths: set[str]) -> dict[str, int]:
    """Return the id of another process that has it open, for each path that has one."""
    import psutil

    holders = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.pid != os.getpid():
                holders.update({file.path: process.pid for file in process.open_files() if file.path in paths})
    return holders
