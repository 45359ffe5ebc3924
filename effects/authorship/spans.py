"""Reads the tracer's record between two snapshots, as the spans of time in which the run changed each path."""

import os
import signal
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from takeback.store.runs import file_versions, outward_notes
from takeback.store.runs.file_versions import FileVersion
from takeback.store.runs.log import LogState
from takeback.store.runs.trace_record import (
    FileStamp,
    TracedChange,
    TraceEntry,
    TraceNote,
    TraceRecord,
    TracerEvent,
    UnseenWriting,
)
from takeback.store.system.inodes import file_clock_ns
from takeback.store.system.polling import wait_until
from takeback.store.system.process_id import identify, is_alive, pid_of

_MOST_CARRIED = 100
"""The open spans that a cursor holds. It is in each line of the log, so with more the record is read again."""
_ANSWER_WITHIN = 2.0
_UNSEEN = {
    "io_uring": "{} used io_uring, whose writes cannot be seen",
    "other_abi": "{} is made for another processor, and its writes cannot be seen",
    "unreadable": "{} does not let its writes be seen",
    "file_handle": "{} opened files by handle, which cannot be seen",
    "tracer_error": "a call of {} could not be read",
}
_TRACER_DIED = "the tracer was killed"


class ScanTime(NamedTuple):
    """When a snapshot was taken, as places in the record and by the clock of files."""

    began: int
    began_ns: int
    ended: int = 0
    ended_ns: int = 0

    @classmethod
    def begin(cls, run_folder: Path) -> "ScanTime":
        return cls(TraceRecord(run_folder).end(), file_clock_ns())

    def end(self, run_folder: Path) -> "ScanTime":
        # The precise clock is never behind a file's time.
        return self._replace(ended=TraceRecord(run_folder).end(), ended_ns=time.time_ns())


@dataclass
class RecordState:
    """What the record says up to a place, as far as that matters after it."""

    place: int = 0
    roots: list[str] = field(default_factory=list)
    skips_bytecode: bool = False
    open: dict[str, list[int]] = field(default_factory=dict)
    """The paths whose spans have not ended, each with the inodes of the hard links that were written through it."""
    tracers: dict[str, bool] = field(default_factory=dict)
    """Those of the launch, and whether each has ended."""
    unseen: dict[str, str] = field(default_factory=dict)
    """The live processes that can write unseen, or have a daemon do so, each with how."""


@dataclass
class TraceCursor:
    """A snapshot with its place in the record. The log's state holds the latest."""

    launch: int
    snapshot: str
    scan: ScanTime
    record: RecordState

    @classmethod
    def of(cls, state: LogState) -> "TraceCursor | None":
        """Return the present launch's cursor, if its processes are watched."""
        stored = state.trace_cursor
        if not stored or stored["launch"] != state.launch or state.watch != "processes":
            return None
        return cls(state.launch, stored["snapshot"], ScanTime(*stored["scan"]), RecordState(**stored["record"]))

    @classmethod
    def first(cls, run_folder: Path, launch: int, snapshot: str, scan: ScanTime) -> "TraceCursor":
        events = TraceRecord(run_folder).tracer_events()
        tracers = {each.tracer: each.event == "ended" for each in events if each.launch == launch}
        return cls(launch, snapshot, scan, RecordState(scan.began, tracers=tracers))

    def stored(self) -> dict[str, Any]:
        return {**asdict(self), "scan": list(self.scan)}


@dataclass(slots=True)
class Span:
    """A time in which the run changed a path, or could have."""

    order: int
    at_ns: int
    found: FileVersion | None
    """None if the span began before the earlier snapshot was complete, which then has what the run found."""
    left: FileVersion | None = None
    """None if it had not ended when the later snapshot was begun, which then has what the run left."""
    end_order: float = float("inf")
    is_mixed: bool = False
    """Another process wrote the path meanwhile."""
    linked: dict[int, FileStamp | None] | None = None
    """The files with several names that were changed in place, by inode, each as it was before."""


class RecordedSpans:
    """What the record says of the time between a cursor's snapshot and a later one."""

    def __init__(self, run_folder: Path, cursor: TraceCursor, scan: ScanTime, changed: Iterable[str] = ()) -> None:
        self.cursor = cursor
        self.stamps = {path: stamp_of(path) for path in changed}
        """Taken before the record is read, so that it has every change of the run's that these show."""
        self._scan = scan
        self.by_path: dict[str, list[Span]] = {}
        self.mixed_inodes: set[int] = set()
        """The files that another process wrote while the run did, wherever the run has moved them since."""
        self._count = 0
        self._open: dict[str, Span] = {}
        self._follow(cursor.record.roots, cursor.record.skips_bytecode)
        self._tracers = dict(cursor.record.tracers)
        self._unseen = dict(cursor.record.unseen)
        self._doubts: list[str] = []
        for path, inodes in cursor.record.open.items():
            self._begin(path, None, 0).linked = dict.fromkeys(inodes)
        record = TraceRecord(run_folder)

        def take(start: int, end: int) -> None:
            for entry in record.read(start, end) if start < end else ():
                self._take(entry)

        take(cursor.record.place, cursor.scan.began)
        self.by_path = {path: [span] for path, span in self._open.items()}
        self._doubts = list(self._unseen.values())
        take(cursor.scan.began, cursor.scan.ended)
        for spans in self.by_path.values():
            del spans[:-1]
            spans[0].found, spans[0].is_mixed = None, False
        self.mixed_inodes.clear()
        take(cursor.scan.ended, scan.began)
        self._next = self._state_at(scan.began)
        undecided = self._count
        take(scan.began, end := record.end())
        if self._open and (alive := [it for it, has_ended in self._tracers.items() if not has_ended and is_alive(it)]):
            _have_notes_completed(run_folder, alive)
            take(end, end := record.end())
        lasts = {path: self.by_path[path][-1] for path in self.stamps.keys() & self.by_path.keys()}
        changed_since = {
            path: span for path, span in lasts.items() if span.end_order > undecided and _is_changed_since(path, span)
        }
        if changed_since:  # If that was the run again, it is on record by now.
            take(end, end := record.end())
        for path, (*_, span) in self.by_path.items():
            if span.end_order > undecided:
                self._settle_late_end(span, changed_since.get(path) is span)
        self.was_tracer_killed = self._is_tracer_lost(record, end)

    @property
    def doubt(self) -> str | None:
        """Why a change that the record lacks may be the run's all the same."""
        return _TRACER_DIED if self.was_tracer_killed else next(iter(self._doubts), None)

    def next_cursor(self, snapshot: str) -> TraceCursor:
        state = self._next if len(self._next.open) <= _MOST_CARRIED else self.cursor.record
        return TraceCursor(self.cursor.launch, snapshot, self._scan, state)

    def _settle_late_end(self, span: Span, is_changed_since: bool) -> None:
        """Decide about a span that had not been noted as ended when the later snapshot was begun."""
        was_over = span.left and span.left.stamp and span.left.stamp.ctime_ns < self._scan.began_ns
        if not (is_changed_since and was_over):
            span.left = None
            span.is_mixed |= is_changed_since

    def _is_tracer_lost(self, record: TraceRecord, read_to: int) -> bool:
        gone = {tracer for tracer, has_ended in self._tracers.items() if not (has_ended or is_alive(tracer))}
        for entry in record.read(read_to, only=TracerEvent) if gone else ():  # It may have ended just now.
            gone -= {entry.tracer} if isinstance(entry, TracerEvent) else set()
        return bool(gone) or not self._tracers  # A power cut may have taken the whole record.

    def _state_at(self, place: int) -> RecordState:
        spans = {path: list(span.linked or ()) for path, span in self._open.items()}
        unseen = {process: how for process, how in self._unseen.items() if is_alive(process)}
        return RecordState(place, self._roots, self._skips_bytecode, spans, dict(self._tracers), unseen)

    def _follow(self, roots: list[str], skips_bytecode: bool) -> None:
        self._roots, self._skips_bytecode = roots, skips_bytecode
        self._prefixes = tuple(f"{root}/" for root in roots)

    def _take(self, entry: TraceEntry) -> None:
        self._count += 1
        if isinstance(entry, TracedChange):
            self._take_change(entry)
        elif isinstance(entry, TraceNote):
            self._take_note(*entry)
        elif isinstance(entry, TracerEvent) and entry.launch == self.cursor.launch:
            self._tracers[entry.tracer] = entry.event == "ended"
        elif isinstance(entry, UnseenWriting):
            how = _UNSEEN[entry.how].format(entry.program.rpartition("/")[2] or "a program")
            self._doubt_from(None if entry.how == "tracer_error" else entry.pid, how)

    def _doubt_from(self, pid: int | None, why: str) -> None:
        """Note a doubt. It holds for later actions too, while the process that caused it lives."""
        self._doubts.append(why)
        if pid and (process := identify(pid)):
            self._unseen[process] = why

    def _take_change(self, change: TracedChange) -> None:
        if self._skips_bytecode and file_versions.BYTECODE in change.path:
            return
        span = self._open.get(change.path)
        before = change.before
        is_through_link = before is not None and before.links > 1 and change.kind in ("write", "metadata")
        if span is None and f"{change.path}/".startswith(self._prefixes):
            span = self._begin(change.path, FileVersion(before), change.at_ns)
        if span and before and is_through_link:
            span.linked = {before.inode: before, **(span.linked or {})}

    def _take_note(self, at_ns: int, topic: str, fields: dict[str, Any]) -> None:
        if topic == file_versions.FOUND:
            for path, stored in fields["versions"].items():
                if path not in self._open:
                    self._begin(path, FileVersion.read(stored), at_ns)
        elif topic == file_versions.LEFT:
            for path, stored in fields["versions"].items():
                if span := self._open.pop(path, None):
                    span.left, span.end_order = FileVersion.read(stored), self._count
        elif topic == file_versions.MIXED:
            for path in self._open.keys() & fields["paths"]:
                self._open[path].is_mixed = True
                self.mixed_inodes.add(fields["paths"][path])
        elif topic == file_versions.FOLLOWS:
            self._follow(**fields)
        elif topic == outward_notes.DAEMON:
            self._doubt_from(fields.get("pid"), f"it talked to {fields['name']}")

    def _begin(self, path: str, found: FileVersion | None, at_ns: int) -> Span:
        span = self._open[path] = Span(self._count, at_ns, found)
        self.by_path.setdefault(path, []).append(span)
        return span


def stamp_of(path: str) -> FileStamp | None:
    try:
        return FileStamp.of(os.lstat(path))
    except OSError:
        return None


def _is_changed_since(path: str, span: Span) -> bool:
    """Whether a path differs from what a span left. A file with several names may be written through another."""
    left = span.left
    if left is None or (left.stamp and left.stamp.links > 1):
        return False
    return not left.is_same_as(FileVersion(stamp_of(path)))


def _have_notes_completed(run_folder: Path, tracers: list[str]) -> None:
    """Wait until the tracer has noted what others have just written in the run's open files."""
    asked = run_folder / file_versions.ASKED
    with suppress(OSError):
        asked.touch(0o600)
        for tracer in tracers:
            with suppress(OSError):  # Its own timer does the same, a little later.
                os.kill(pid_of(tracer), signal.SIGALRM)
        wait_until(lambda: not (asked.exists() and any(map(is_alive, tracers))), _ANSWER_WITHIN, 0.001)
