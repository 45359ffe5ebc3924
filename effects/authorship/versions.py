"""Turns what the tracer noted of a path into entries, from its copies or from a snapshot that has the same file."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from takeback.effects.authorship.spans import ScanTime, Span
from takeback.store.blobs.store import Blobs
from takeback.store.runs.file_versions import COPIES, FileVersion
from takeback.store.runs.trace_record import FileStamp
from takeback.store.snapshots.chunks import file_entry, read_chunks
from takeback.store.snapshots.trees import FIFO, FILE, FOLDER, LINK, SOCKET, UNPROTECTED, Change, Entry

NOT_STORED = Entry(UNPROTECTED, ref=b"another process wrote it meanwhile, and no copy could be made")
_KINDS = {stat.S_IFREG: FILE, stat.S_IFDIR: FOLDER, stat.S_IFLNK: LINK, stat.S_IFIFO: FIFO, stat.S_IFSOCK: SOCKET}


def is_of(entry: Entry | None, stamp: FileStamp) -> bool:
    """Whether an entry can be of the file that has this stamp."""
    if entry is None or (entry.kind, entry.inode) != (_KINDS.get(stat.S_IFMT(stamp.mode)), stamp.inode):
        return False
    return entry.kind != FILE or entry.size == stamp.size


@dataclass(slots=True)
class PathVersions:
    """The versions of one path between two snapshots. One of which nothing has a copy is `NOT_STORED`."""

    blobs: Blobs
    run_folder: Path
    sides: Change
    stamp_now: FileStamp | None
    first_scan: ScanTime
    moved_here: Callable[[int], Entry | None]
    """Finds, by its inode, what the earlier snapshot has under another name."""
    _contents: dict[object, Entry] = field(default_factory=dict)

    @property
    def now(self) -> FileVersion:
        last = self.sides.after
        return FileVersion(self.stamp_now, last.metadata.hex() if last and last.metadata is not None else None)

    def found(self, span: Span) -> Entry | None:
        version = span.found
        if version is None:
            return self.sides.before
        if version.stamp is None:
            return None
        if version.metadata is not None:
            return self._entry_of(version, version.stamp)
        earlier = self.sides.before if is_of(self.sides.before, version.stamp) else self.moved_here(version.stamp.inode)
        if earlier and is_of(earlier, version.stamp):
            self._contents[version.contents_key] = earlier
            return earlier
        return self._entry_of(version, version.stamp)

    def left(self, span: Span) -> Entry | None:
        version = span.left
        if version is None or version.is_same_as(self.now):
            return self.sides.after
        if version.stamp is None:
            return None
        first = self.sides.before
        if span.found is None and version.stamp.ctime_ns < self.first_scan.began_ns:
            return first  # The run was done by then, and an earlier action has what it did.
        is_as_scanned = span.found is None and version.stamp.ctime_ns <= self.first_scan.ended_ns
        if first and is_as_scanned and is_of(first, version.stamp):
            self._contents.setdefault(version.contents_key, first)
        return self._entry_of(version, version.stamp)

    def _entry_of(self, version: FileVersion, stamp: FileStamp) -> Entry:
        kind = _KINDS.get(stat.S_IFMT(stamp.mode))
        metadata = None if version.metadata is None else bytes.fromhex(version.metadata)
        mode = stat.S_IMODE(stamp.mode)
        if kind == FOLDER:
            return Entry(FOLDER, mode, 0, b"", metadata, stamp.inode)
        if kind in (FIFO, SOCKET):
            return Entry(kind, mode, 0, b"", metadata, stamp.inode, stamp.links)
        if kind == LINK and version.contents is not None:
            return Entry(LINK, 0, 0, os.fsencode(version.contents), metadata, stamp.inode, stamp.links)
        if kind != FILE or (contents := self._contents_of(version, stamp)) is None:
            return NOT_STORED
        same_file = (side for side in self.sides if side and side.inode == stamp.inode)
        generation = max((side.generation for side in same_file), default=0)
        return Entry(FILE, mode, contents.size, contents.ref, metadata, stamp.inode, stamp.links, generation)

    def _contents_of(self, version: FileVersion, stamp: FileStamp) -> Entry | None:
        key = version.contents_key
        if version.contents:
            with suppress(FileNotFoundError), (self.run_folder / COPIES / version.contents).open("rb") as copy:
                entry = file_entry(read_chunks(copy.fileno()), 0, self.blobs.put_unpinned)
                if entry.size == stamp.size:  # A power cut may have shortened it.
                    self._contents[key] = entry
        if key not in self._contents and key == self.now.contents_key and is_of(self.sides.after, stamp):
            return self.sides.after
        return self._contents.get(key)
