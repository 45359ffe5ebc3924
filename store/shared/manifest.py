"""Choose what to upload of a run's folder, and remember which blobs the shared store has already."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from takeback.store.blobs import pins
from takeback.store.maintenance import reachability
from takeback.store.runs.log import LOCAL
from takeback.store.shared.parts import FULL_PART
from takeback.store.system.atomic_files import make_folder, open_private, sync_file, write_all

LOG = "log"
_OF_LINES = (LOG, pins.FILE_NAME)
GROWING = (*_OF_LINES, "output", "transcript")
RECORDS = ("reverts/", "effects/")
"""Where a revert or a delivery notes what it is about to do, and what it has done."""
_OF_THIS_MACHINE = (
    *(*GROWING, LOCAL),
    *("shared", "agents", "alive", "awake", "lease", "supervisor.log", "hook-*", "sqlite", "trace", "trace-*"),
)
_TRANSIENT = ("lock", "*.lock", ".*.tmp", "ignored.json")
_VISIT_SIZE = 33
_WINDOW = 4096

Signature = list[int]


def small_files(folder: Path, below: str = "") -> Iterator[tuple[str, Signature]]:
    """Yield the files that are uploaded whole, each with what shows that it has changed."""
    passed_over = _TRANSIENT if below else (*_TRANSIENT, *_OF_THIS_MACHINE)
    with suppress(FileNotFoundError):
        for entry in list(os.scandir(folder / below)):
            if any(fnmatch(entry.name, pattern) for pattern in passed_over):
                continue
            if entry.is_dir(follow_symlinks=False):
                yield from small_files(folder, f"{below}{entry.name}/")
            elif entry.is_file(follow_symlinks=False):
                with suppress(FileNotFoundError):
                    status = entry.stat()
                    yield below + entry.name, [status.st_ino, status.st_size, status.st_mtime_ns]


def whole_size(path: Path) -> int:
    """Return how much of a growing file can be uploaded.

    A file of lines counts without half a line at its end, and is synced, so that a power cut cannot shorten it.
    """
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if path.name not in _OF_LINES:
                return size
            sync_file(file.fileno())
            for end in range(size, 0, -_WINDOW):
                start = max(0, end - _WINDOW)
                if whole := os.pread(file.fileno(), end - start, start).rfind(b"\n") + 1:
                    return start + whole
    except FileNotFoundError:
        pass
    return 0


def chunks_of(path: Path, start: int, end: int) -> Iterator[tuple[int, bytes]]:
    """Yield a range of a file in chunks, with their offsets. No line is split."""
    if start < end:
        with path.open("rb") as file:
            file.seek(start)
            while start < end and (data := file.read(min(FULL_PART, end - start))):
                if path.name in _OF_LINES and not data.endswith(b"\n"):
                    data += file.readline()
                yield start, data
                start += len(data)


def roots_in_log(lines: bytes) -> Iterator[bytes]:
    """Yield the digests that some lines of the log name, other than the snapshots of found databases."""
    for line in lines.splitlines():
        batch = json.loads(line.partition(b" ")[2])
        batch["head"]["databases"] = [each for each in batch["head"].get("databases", ()) if "found" not in each]
        yield from reachability.roots_of(json.dumps(batch).encode())


class SentBlobs:
    """The blobs that have been uploaded, as a `reachability.Visited`.

    It is only a hint: what it lacks is sent again.
    """

    def __init__(self, shared_folder: Path) -> None:
        self._path = shared_folder / "sent"
        self._kept: set[bytes] = set()
        self._new: set[bytes] = set()
        self._offset = 0

    def begin(self) -> None:
        """Forget an upload that failed, and learn of those that other processes made."""
        self._new = set()
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._offset)
            while len(visit := file.read(_VISIT_SIZE)) == _VISIT_SIZE:
                self._kept.add(visit)
                self._offset += _VISIT_SIZE

    def is_first(self, digest: bytes) -> bool:
        visit = bytes(digest) + bytes([1 + reachability.part_of(digest)])
        return self._note(visit)

    def is_unsent(self, digest: bytes) -> bool:
        return self._note(bytes(digest) + b"\0")

    def note_all(self, digests: Iterable[bytes]) -> None:
        self._new.update(digest + b"\0" for digest in digests)

    def commit(self) -> None:
        fd = open_private(make_folder(self._path.parent) / self._path.name, os.O_WRONLY | os.O_APPEND)
        try:
            os.ftruncate(fd, self._offset)
            write_all(fd, b"".join(self._new))
        finally:
            os.close(fd)

    def _note(self, visit: bytes) -> bool:
        if visit in self._kept or visit in self._new:
            return False
        self._new.add(visit)
        return True
