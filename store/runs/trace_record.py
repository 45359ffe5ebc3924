"""The record of what the tracer saw a run's processes do: one JSON list a line, only ever appended to.

A place in it is an offset. A change is written before its call goes on, and struck out by a later line if the call
fails. The tracer imports this module, so it needs only the standard library.
"""

import json
import os
import time
from collections.abc import Iterator
from json.encoder import encode_basestring_ascii as _quoted
from typing import Any, Literal, NamedTuple

FILE_NAME = "trace"

ChangeKind = Literal["create", "write", "delete", "rename", "exchange", "link", "metadata"]
"""What a call does to its path.

create    makes a file, folder, symbolic link, pipe or socket where there is nothing
write     opens an existing file for writing, or truncates it
delete    removes a file or an empty folder
rename    moves `source` there, with all under it, in place of what is there
exchange  swaps it with `source`
link      makes it another name of the file `source`, which is None for a file that had no name
metadata  sets its mode, owner, times or extended attributes
"""

UnseenWay = Literal["io_uring", "other_abi", "unreadable", "file_handle", "tracer_error"]


class FileStamp(NamedTuple):
    """What `lstat` said of a path."""

    mode: int
    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int
    links: int

    @classmethod
    def of(cls, status: os.stat_result) -> "FileStamp":
        return cls(
            status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_nlink
        )


class TracedChange(NamedTuple):
    """A call that changes a path. Paths are absolute, as the run's supervisor sees them, and lead through no link."""

    at_ns: int
    pid: int
    kind: ChangeKind
    path: str
    source: str | None = None
    before: FileStamp | None = None
    """What was at `path` just before, if anything."""


class TracedConnect(NamedTuple):
    """An attempt to connect. `address` is an IP address, a socket's path, or `@name` for an abstract socket."""

    at_ns: int
    pid: int
    family: Literal["inet", "unix"]
    address: str
    port: int = 0


class UnseenWriting(NamedTuple):
    """From here on, a process may change files in a way that the tracer does not see."""

    at_ns: int
    pid: int
    how: UnseenWay
    program: str


class TracerEvent(NamedTuple):
    """A tracer `began` to watch a launch, or `ended` because none of its processes was left.

    One that began, has not ended and is not alive was killed, and so were the processes that it watched.
    """

    at_ns: int
    event: Literal["began", "ended"]
    launch: int
    tracer: str
    """As `process_id.identify` gives it."""
    nested: bool = False
    """The tracer is an outer run's, so not all that it traces is this run's."""
    calls: int = 0
    """How many calls the tracer had stopped by its end."""


class TraceNote(NamedTuple):
    """What an observer has noted, under a topic of its own."""

    at_ns: int
    topic: str
    fields: dict[str, Any]


TraceEntry = TracedChange | TracedConnect | UnseenWriting | TracerEvent | TraceNote
_TYPES: dict[str, Any] = {
    "change": TracedChange,
    "connect": TracedConnect,
    "unseen": UnseenWriting,
    "tracer": TracerEvent,
    "note": TraceNote,
}
_TAGS = {kind: tag for tag, kind in _TYPES.items()}
_FAILED = b'["failed",'
_GAP = b',0,"tracer_error",""]\n'
_MOST_UNWRITTEN = 64 << 20


class TraceWriter:
    """Appends to a run's record. Each line is one write, so several writers may share it. Nothing is synced.

    What a full disk does not take is kept, and written as soon as there is room.
    """

    def __init__(self, run_folder: str | os.PathLike[str]) -> None:
        flags = os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_CLOEXEC
        self._fd = os.open(os.path.join(run_folder, FILE_NAME), flags, 0o600)
        size = os.fstat(self._fd).st_size
        is_torn = size > 0 and os.pread(self._fd, 1, size - 1) != b"\n"
        self._unwritten = bytearray(b"\n" * is_torn)

    def add(self, entry: TraceEntry) -> None:
        self._append(json.dumps([_TAGS[type(entry)], *entry], separators=(",", ":")))

    def note(self, topic: str, **fields: object) -> None:
        self.add(TraceNote(time.time_ns(), topic, fields))

    def change(
        self, pid: int, kind: ChangeKind, path: str, source: str | None = None, before: os.stat_result | None = None
    ) -> int:
        """Add a `TracedChange`, quickly, and return its time, by which `strike_out` names it."""
        at_ns = time.time_ns()
        stamp = "null"
        if before is not None:
            stamp = (
                f"[{before.st_mode},{before.st_ino},{before.st_size},"
                f"{before.st_mtime_ns},{before.st_ctime_ns},{before.st_nlink}]"
            )
        origin = "null" if source is None else _quoted(source)
        self._append(f'["change",{at_ns},{pid},"{kind}",{_quoted(path)},{origin},{stamp}]')
        return at_ns

    def strike_out(self, at_ns: int, pid: int) -> None:
        """Say that a change's call has failed."""
        self._append(f'["failed",{at_ns},{pid}]')

    def close(self) -> None:
        os.close(self._fd)

    def flush(self) -> bool:
        """Try to write what has been kept, and say whether all is written."""
        try:
            while self._unwritten:
                del self._unwritten[: os.write(self._fd, self._unwritten)]
        except OSError:
            return False
        return True

    def _append(self, text: str) -> None:
        if len(self._unwritten) < _MOST_UNWRITTEN:
            self._unwritten += f"{text}\n".encode()
        elif not self._unwritten.endswith(_GAP):
            self._unwritten += b'["unseen",%d%s' % (time.time_ns(), _GAP)
        self.flush()


class TraceRecord:
    """Reads a run's record. A run whose folder is watched has none, which reads as empty."""

    def __init__(self, run_folder: str | os.PathLike[str]) -> None:
        self.path = os.path.join(run_folder, FILE_NAME)

    def end(self) -> int:
        """Return the place after the last whole line."""
        try:
            with open(self.path, "rb", buffering=0) as file:
                end = os.fstat(file.fileno()).st_size
                while end:
                    start = max(0, end - 4096)
                    if (found := os.pread(file.fileno(), end - start, start).rfind(b"\n")) >= 0:
                        return start + found + 1
                    end = start
        except FileNotFoundError:
            pass
        return 0

    def read(self, start: int = 0, end: int | None = None, only: type | None = None) -> Iterator[TraceEntry]:
        """Yield the entries between two places, oldest first, or `only` those of one type.

        Changes whose calls are known to have failed are left out.
        """
        prefix = b'["%s",' % _TAGS[only].encode() if only else b"["
        failed = set()
        if only in (None, TracedChange):
            failed = {tuple(fields[1:]) for fields in self._parsed(start, None, _FAILED)}
        for tag, *fields in self._parsed(start, end, prefix):
            if tag == "change":
                if (fields[0], fields[1]) not in failed:
                    yield TracedChange._make([*fields[:5], fields[5] and FileStamp(*fields[5])])
            elif tag in _TYPES:
                yield _TYPES[tag](*fields)

    def changes(self, start: int = 0, end: int | None = None) -> Iterator[TracedChange]:
        return (each for each in self.read(start, end, TracedChange) if isinstance(each, TracedChange))

    def notes(self, topic: str, start: int = 0, end: int | None = None) -> Iterator[TraceNote]:
        notes = self.read(start, end, TraceNote)
        return (each for each in notes if isinstance(each, TraceNote) and each.topic == topic)

    def tracer_events(self) -> list[TracerEvent]:
        return [each for each in self.read(only=TracerEvent) if isinstance(each, TracerEvent)]

    def _parsed(self, start: int, end: int | None, prefix: bytes) -> Iterator[list[Any]]:
        try:
            with open(self.path, "rb") as file:
                file.seek(start)
                for line in file:
                    start += len(line)
                    if not line.endswith(b"\n") or (end is not None and start > end):
                        return
                    if line.startswith(prefix):
                        try:
                            yield json.loads(line)
                        except ValueError:  # A full disk or a power cut has left a part of a line.
                            continue
        except FileNotFoundError:
            return
