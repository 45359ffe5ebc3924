"""The files in which tracers put originals, until an action's end moves those into the store.

A tracer may wait for no lock and may be killed at any moment, so it only appends, to two files of its own: first the
contents, in the form of a pack, and then a line that names them. Whoever ends an action renames the list, which seals
it. The tracer looks for that after each line, and then writes the line again in a new spool.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from takeback.effects.files.outside.layout import SPOOLS, made_folder
from takeback.store import disk_reserve
from takeback.store.blobs.compression import compress
from takeback.store.blobs.packs import RECORD_HEADER
from takeback.store.blobs.store import Blobs, digest_of
from takeback.store.snapshots.trees import Entry, entry_from_json, entry_to_json
from takeback.store.system.atomic_files import sync_file, write_all, write_file

_OPEN, _SEALED, _CONTENTS = ".open", ".sealed", ".contents"
_CARRIED = "carried"
_BATCH_BYTES = 2 << 20
_SYNC_EVERY = 1.0
_MOST_SYNCED = 16 << 20
"""More would have to be written to the disk twice."""
_encode = json.JSONEncoder(separators=(",", ":")).encode


class NoRoom(Exception):
    """More contents would take the last of the store's disk."""


class Original(NamedTuple):
    """What was at a path before the action first changed it."""

    at_ns: int
    entry: Entry | None
    stamp: int = 0
    """If the path still has this one, it is unchanged."""


class SpoolWriter:
    """One tracer's spool for one action."""

    def __init__(self, run_folder: Path, store: Path) -> None:
        self._store = store
        disk_reserve.release_if_full(store)
        name = f"{made_folder(run_folder)}/{os.urandom(8).hex()}"
        self._list_path = name + _OPEN
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND
        self._contents = os.open(name + _CONTENTS, flags, 0o600)
        try:
            self._list = os.open(self._list_path, flags, 0o600)
        except OSError:
            os.close(self._contents)
            raise
        self.size = self._synced = self._checked = 0
        self._to_leave_free = min(disk_reserve.free_space(store) // 2, disk_reserve.NEARLY_FULL)
        self._synced_at = -_SYNC_EVERY

    @property
    def is_sealed(self) -> bool:
        return not os.access(self._list_path, os.F_OK)

    def put(self, data: bytes) -> bytes:
        """Append a blob, and return its digest."""
        digest, frame = digest_of(data), compress(data)
        size = self.size + RECORD_HEADER.size + len(frame)
        if size > self._checked:
            room = disk_reserve.free_space(self._store) - self._to_leave_free
            if size - self.size > room:
                raise NoRoom
            self._checked = self.size + min(room, _BATCH_BYTES)
        try:
            write_all(self._contents, RECORD_HEADER.pack(digest, len(frame)) + frame)
        except OSError as error:
            raise NoRoom from error
        self.size = size
        return digest

    def cut(self, size: int) -> None:
        """Drop the contents from an offset on."""
        os.ftruncate(self._contents, size)
        self.size = self._checked = size

    def add(self, pid: int, path: str, entry: Entry | None, stamp: int = 0) -> None:
        """Name an original, whose contents have been put."""
        self._append([time.time_ns(), pid, path, entry_to_json(entry), stamp, self.size])

    def add_again(self, pid: int, path: str) -> None:
        """Note another call on a path whose original is here."""
        self._append([time.time_ns(), pid, path])

    def sync(self) -> None:
        """Put new contents beyond a power cut's reach, at most once a second. A kill loses none in any case."""
        if self._synced < self.size <= _MOST_SYNCED and time.monotonic() - self._synced_at >= _SYNC_EVERY:
            sync_file(self._contents)
            sync_file(self._list)
            self._synced, self._synced_at = self.size, time.monotonic()

    def close(self) -> None:
        os.close(self._contents)
        os.close(self._list)

    def _append(self, fields: list[object]) -> None:
        line = f"\n{_encode(fields)}".encode()
        try:
            write_all(self._list, line)
        except OSError:
            disk_reserve.release_if_full(self._store)
            write_all(self._list, line)


class Spools:
    """The originals that no action has yet. Seals are numbered, and the log's state has the last that is used up."""

    def __init__(self, run_folder: Path, used_up: int) -> None:
        self._folder = run_folder / SPOOLS
        self._used_up = used_up
        self.originals: dict[str, Original] = {}
        self.last_calls: dict[str, tuple[int, int]] = {}
        """For each path, the time and the process of the last call."""
        self._sizes: dict[str, int] = {}
        """How much of each spool's contents its lines vouch for."""

    def seal(self) -> int:
        """Make tracers begin new spools, and return the number of this seal. Call it with the log's lock."""
        number = self._used_up + 1
        for name in self._names():
            spool, seal = _parsed(name)
            if name.endswith(_OPEN):
                os.rename(self._folder / name, self._folder / f"{spool}.{number}{_SEALED}")
            elif name.endswith(_SEALED) and (seal <= self._used_up or (spool == _CARRIED and seal > number)):
                (self._folder / f"{spool}{_CONTENTS}").unlink(missing_ok=True)
                (self._folder / name).unlink()
        return number

    def read(self, only_sealed: bool) -> None:
        carried: dict[str, Original] = {}
        for name in self._names():
            spool, seal = _parsed(name)
            is_due = name.endswith(_SEALED) and seal == self._used_up + 1
            if is_due or (name.endswith(_OPEN) and not only_sealed):
                found = carried if spool == _CARRIED else self.originals
                for path, original in self._lines_of(name, spool):
                    if path not in found or original.at_ns < found[path].at_ns:
                        found[path] = original
        for path, original in carried.items():
            stored = self.originals.get(path)
            # It may have been written through its descriptor before a call stored it again.
            if stored is None or (original.at_ns < stored.at_ns and _inode(original) == _inode(stored)):
                self.originals[path] = original

    def store(self, blobs: Blobs, are_sealed: bool) -> None:
        """Put the contents into the store. A disk with no room for both gets them from the end, which is then cut."""
        is_tight = disk_reserve.free_space(blobs.home.path) < sum(self._sizes.values()) + disk_reserve.NEARLY_FULL
        for spool, end in self._sizes.items():
            # Without the file, an attempt that was cut off has stored them.
            with suppress(FileNotFoundError), (self._folder / f"{spool}{_CONTENTS}").open("r+b") as file:
                if not (is_tight and are_sealed):
                    for _, frames in _batches(file, 0, end):
                        blobs.put_compressed(frames)
                    continue
                for start in [start for start, _ in _batches(file, 0, end)][::-1]:
                    blobs.put_compressed(next(_batches(file, start, end))[1])
                    blobs.commit()
                    file.truncate(end := start)

    def finish(self, carried: dict[str, Original]) -> None:
        """Drop the contents, which the store has by now, and hand some stored originals on to the next action.

        The lists stay until the next seal. They pin what they name, should the action's end have to be recorded again.
        """
        if carried:
            lines = ([each.at_ns, 0, path, entry_to_json(each.entry), each.stamp, 0] for path, each in carried.items())
            text = "\n".join(map(_encode, lines))
            write_file(self._folder / f"{_CARRIED}.{self._used_up + 2}{_SEALED}", text.encode(), durable=False)
        for spool in self._sizes:
            (self._folder / f"{spool}{_CONTENTS}").unlink(missing_ok=True)

    @property
    def is_empty(self) -> bool:
        return not self._sizes

    def _names(self) -> list[str]:
        with suppress(FileNotFoundError):
            return os.listdir(self._folder)
        return []

    def _lines_of(self, name: str, spool: str) -> Iterator[tuple[str, Original]]:
        self._sizes[spool] = 0
        with suppress(FileNotFoundError), (self._folder / name).open("rb") as file:
            for line in file:
                try:
                    at_ns, pid, path, *rest = json.loads(line)
                except ValueError:  # The first, or a part of one that a full disk has left.
                    continue
                if pid:
                    self.last_calls[path] = at_ns, pid
                if rest:
                    entry, stamp, self._sizes[spool] = rest
                    yield path, Original(at_ns, entry_from_json(entry), stamp)


def _batches(file: BinaryIO, start: int, end: int) -> Iterator[tuple[int, dict[bytes, bytes]]]:
    """Yield compressed blobs by their digests, with where they start. After a power cut the file may be short."""
    frames: dict[bytes, bytes] = {}
    offset = file.seek(start)
    while offset < end and len(header := file.read(RECORD_HEADER.size)) == RECORD_HEADER.size:
        digest, length = RECORD_HEADER.unpack(header)
        offset += RECORD_HEADER.size + length
        if not length or offset > end or len(frame := file.read(length)) < length:
            break
        frames[digest] = frame
        if offset - start >= _BATCH_BYTES:
            yield start, frames
            start, frames = offset, {}
    yield start, frames


def _parsed(name: str) -> tuple[str, int]:
    spool, _, rest = name.partition(".")
    seal = rest.partition(".")[0]
    return spool, int(seal) if seal.isdecimal() else 0


def _inode(original: Original) -> int | None:
    return original.entry.inode if original.entry else None
