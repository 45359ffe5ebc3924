"""Note what the run finds in each file and what it leaves there, so that a person's edits can be told from its own.

The tracer sees a file being opened, and neither the writes nor the close. So a span ends when the run's processes no
longer hold the file. `store.runs.file_versions` has the notes.
"""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress

from takeback.store.runs.file_versions import ASKED, BYTECODE, FOLLOWS, FOUND, LEFT, MIXED, FileVersion
from takeback.store.runs.trace_record import FileStamp
from takeback.supervision.tracer.observer import (
    ChangingCall,
    Observer,
    TracedProcess,
    WatchedLaunch,
)
from takeback.supervision.tracer.outside_files import followed_outside
from takeback.supervision.tracer.spans.file_copies import CpuBudget, FileCopies, ScannedPlaces
from takeback.supervision.tracer.spans.file_writers import (
    CLOSED,
    FolderEvents,
    OtherHolders,
    mapped_files,
    open_files,
)
from takeback.supervision.tracer.spans.open_span import OVERDUE, OpenSpan, carry_closes

_SOON, _WHILE_HELD = 0.05, 0.2


class FileSpans(Observer):
    def __init__(self, watched: WatchedLaunch) -> None:
        super().__init__(watched)
        self._places = ScannedPlaces(watched.folder)
        self._copies = FileCopies(watched.folder, self._places)
        self._events = FolderEvents()
        self._holders = OtherHolders(watched.pids)
        self._budget = CpuBudget(0.25, 0.02)
        self._spans: dict[str, OpenSpan] = {}
        self._found: dict[str, FileVersion] = {}
        self._prefixes: tuple[str, ...] = ()
        self._call: ChangingCall | None = None
        self._is_quiet = False
        """The run holds all the files whose spans are open, and nothing has happened to them since that was seen."""
        self._looked_at = 0.0

    def before_change(self, call: ChangingCall) -> None:
        if BYTECODE in call.path and self._places.skips_bytecode and (not call.source or BYTECODE in call.source):
            return
        self._call, self._is_quiet = call, False
        if call.source is not None:
            self._before_new_name(call, call.source)
        elif span := self._spans.get(call.path) or self._begin_for(call):
            if span.closes:  # So that this call's events are told from those of the last.
                self._take_events()
            span.add(call)
            if call.kind not in ("write", "metadata"):
                span.expect_name(call.kind)
                if call.kind == "delete":
                    span.lose_file()
                self._events.watches.pop(call.path, None)
            if call.name == "open" and call.flags & os.O_ACCMODE:
                span.closes += 1
                if call.before and not span.holders:
                    self._look_for_holders(call, span, call.before)
        if self._found:
            self._note_found()

    def change_failed(self, call: ChangingCall) -> None:
        for path in (call.path, call.source):
            if span := self._spans.get(path or ""):
                span.expect_name(call.kind, path != call.path, -1)
                if call.name == "open" and call.flags & os.O_ACCMODE:
                    span.closes = max(0, span.closes - 1)
        if call.name == "rename":
            self._events.keep_only({it for it in self._events.watches if not f"{it}/".startswith(f"{call.path}/")})

    def before_exit(self, process: TracedProcess) -> None:
        if self._spans:  # Or its closes could be joined with those of another process.
            self._take_events()

    def after_exit(self, process: TracedProcess, status: int) -> None:
        self._is_quiet = False
        if self._spans and self._budget.has_room():
            self._look()

    def tick(self) -> float | None:
        is_asked = os.path.exists(asked := f"{self.watched.folder}/{ASKED}")
        self._is_quiet &= not is_asked
        if self._spans:
            self._look()
        if is_asked:
            with suppress(OSError):
                os.unlink(asked)
        return None if not self._spans else _WHILE_HELD if self._is_quiet else _SOON

    def _look(self) -> None:
        self._take_events()
        if not self._is_quiet or time.monotonic() - self._looked_at > OVERDUE:
            self._end_spans()
            self._is_quiet = all(span.was_held for span in self._spans.values())
            self._looked_at = time.monotonic()

    def close(self) -> None:
        self._take_events()
        statuses = {path: _lstat(path) for path in self._spans}
        self._note_mixed({path for path, it in statuses.items() if it and self._has_other_writer(path, it, False)})
        self._end(statuses)
        self._events.close()

    def _is_scanned(self, path: str) -> bool:
        if f"{path}/".startswith(self._prefixes):
            return True
        self._places.refresh()
        if len(self._places.roots) == len(self._prefixes):
            return False
        self._prefixes = tuple(f"{root}/" for root in self._places.roots)
        self.watched.record.note(FOLLOWS, roots=self._places.roots, skips_bytecode=self._places.skips_bytecode)
        return f"{path}/".startswith(self._prefixes)

    def _is_followed(self, path: str) -> bool:
        if self._is_scanned(path) or self._copies.knows(path):
            return True
        return any(f"{path}/".startswith(f"{top}/") for top in (followed_outside(self._call) if self._call else ()))

    def _begin_for(self, call: ChangingCall) -> OpenSpan | None:
        if self._is_scanned(call.path):
            return self._begin(call.path, call.before, is_recorded=True)
        is_through_link = call.before and call.before.st_nlink > 1 and call.kind in ("write", "metadata")
        if self._is_followed(call.path) or (is_through_link and call.before and stat.S_ISREG(call.before.st_mode)):
            return self._begin(call.path, call.before)
        return None

    def _begin(self, path: str, status: os.stat_result | None, is_recorded: bool = False) -> OpenSpan:
        """Begin a span. Unless the call's own line in the record does so, a note has to."""
        span = self._spans[path] = OpenSpan(status)
        folder = path.rpartition("/")[0]
        if folder not in self._events.watches:
            self._events.watch(folder)
        elif status:  # What others have done so far is no part of the span.
            self._take_events(but=path)
        version = status and self._copies.found(path, status, self._is_scanned(path))
        if version or not is_recorded:
            self._found[path] = version or FileVersion(status and FileStamp.of(status))
        return span

    def _note_found(self) -> None:
        found, self._found = self._found, {}
        self.watched.record.note(FOUND, versions=found)

    def _before_new_name(self, call: ChangingCall, source: str) -> None:
        self._take_events()
        status = _lstat(source)
        old, new = self._touch(source, status, call), self._touch(call.path, call.before, call)
        for span in filter(None, (old, new)):
            span.expect_name(call.kind, span is old)
        if call.kind == "link":
            return
        is_exchange = call.kind == "exchange"
        # What comes from a place that is not followed has no span to say whether it is open.
        held = {inode for _, inode, _ in open_files([call.process.pid])} if new and not old else set()
        carry_closes(old, new, is_exchange, status is not None and status.st_ino in held)
        for top, moving, place in [(source, status, call.path), (call.path, call.before, source)][: 1 + is_exchange]:
            for path, below in self._contents(top, place) if moving and stat.S_ISDIR(moving.st_mode) else ():
                moved = place + path[len(top) :]
                old = self._touch(path, below, call)
                new = self._touch(moved, _lstat(moved) if is_exchange else None, call)
                carry_closes(old, new, False, below.st_ino in held)

    def _touch(self, path: str, status: os.stat_result | None, call: ChangingCall) -> OpenSpan | None:
        span = self._spans.get(path) or (self._begin(path, status) if self._is_followed(path) else None)
        if span:
            span.add(call)
        return span

    def _contents(self, top: str, place: str) -> Iterator[tuple[str, os.stat_result]]:
        """Yield all in a folder that is about to move to a place, as far as a snapshot holds it here or there."""
        folders = [top]
        while folders:
            folder = folders.pop()
            moved = place + folder[len(top) :]
            if not (self._holds_followed(folder) or self._holds_followed(moved)):
                continue
            with suppress(OSError), os.scandir(folder) as items:
                self._events.watches[folder] = self._events.watches[moved] = -1
                for item in list(items):
                    if status := _lstat(item.path):
                        yield item.path, status
                        if stat.S_ISDIR(status.st_mode):
                            folders.append(item.path)
            if self._is_followed(moved):
                self._events.watch(moved, now_at=folder)

    def _holds_followed(self, folder: str) -> bool:
        if self._is_scanned(folder):
            return not self._places.leaves_out(folder, True)
        return self._is_followed(folder) or any(root.startswith(f"{folder}/") for root in self._prefixes)

    def _take_events(self, but: str | None = None) -> None:
        mixed = set()
        for path, event in self._events.take():
            span = self._spans.get(path)
            if span and path != but:
                self._is_quiet = False
                # The tracer does not report the opening of a pipe.
                if not span.explains(event) and not (event == CLOSED and _is_special(path)):
                    mixed.add(path)
        self._note_mixed(mixed)

    def _note_mixed(self, paths: set[str]) -> None:
        if paths:
            if self._found:
                self._note_found()
            inodes = {path: status.st_ino if (status := _lstat(path)) else 0 for path in paths}
            self.watched.record.note(MIXED, paths=inodes)

    def _look_for_holders(self, call: ChangingCall, span: OpenSpan, status: os.stat_result) -> None:
        """Look only where the file is opened as logs and databases are, since that takes a search of all processes."""
        is_shareable = call.flags & (os.O_RDWR | os.O_APPEND) and not call.flags & os.O_TRUNC
        if is_shareable and not self._places.is_of_git(call.path):
            span.holders = status.st_mtime_ns, self._holders.writes_by(status)

    def _end_spans(self) -> None:
        spans = self._spans
        statuses = {path: _lstat(path) for path in spans}
        files = {path: status for path, status in statuses.items() if status and stat.S_ISREG(status.st_mode)}
        held, unnamed = self._held(files)
        if held is not None:
            self._note_mixed({path for path, it in files.items() if self._has_other_writer(path, it, path in held)})
        staying = files if held is None else held
        # The run may have written and closed a file between the first look and the search for its descriptor.
        self._end(
            {
                path: _lstat(path) if path in files and not spans[path].is_closed else status
                for path, status in statuses.items()
                if path not in staying and self._is_done(path, status is not None)
            }
        )
        for inode, link in unnamed.items():
            self._follow_renamed(inode, link)

    def _held(self, files: dict[str, os.stat_result]) -> tuple[set[str] | None, dict[int, str]]:
        """Return the files that the run can still write, or None if there is no time to look.

        Any others that it holds come with them, each as its descriptor's link by its inode.
        """
        if not files:
            return set(), {}
        if not self._budget.has_room():
            return None, {}
        with self._budget:
            links = {inode: link for _, inode, link in open_files(self.watched.pids)}
            inodes = set(links)
            if any(self._spans[path].closes and status.st_ino not in inodes for path, status in files.items()):
                inodes |= mapped_files(self.watched.pids)
        for status in files.values():
            links.pop(status.st_ino, None)
        return {path for path, status in files.items() if status.st_ino in inodes}, links

    def _follow_renamed(self, inode: int, link: str) -> None:
        """Begin a span for a file that the run holds under a name that it has not used."""
        with suppress(OSError):
            path = os.readlink(link)
            if path not in self._spans and self._is_scanned(path) and (status := os.lstat(path)).st_ino == inode:
                self._begin(path, status).closes = 1
                self._note_found()

    def _has_other_writer(self, path: str, status: os.stat_result, is_held: bool) -> bool:
        span = self._spans[path]
        if is_held or span.was_held:
            span.at = time.monotonic()
        span.was_held = is_held
        if is_held and span.is_closed and status.st_nlink == 1 and not span.spare_closes:
            # The close that was taken for the run's was another's.
            span.closes, span.is_closed = 1, False
            return True
        if span.found and span.is_in_place and _access(span.found) != _access(status):
            span.is_in_place = False
            return True
        if span.holders is None:
            return False
        mtime_ns, earlier = span.holders
        if mtime_ns == status.st_mtime_ns and not earlier:
            return False
        writes = self._holders.writes_by(status, 0 if is_held else span.at)
        mtime_now_ns = (_lstat(path) or status).st_mtime_ns
        span.holders = mtime_now_ns, writes
        return mtime_now_ns != mtime_ns and any(earlier.get(pid) != count for pid, count in writes.items())

    def _is_done(self, path: str, exists: bool) -> bool:
        span = self._spans[path]
        if span.is_closed and not (span.arrivals or span.departures):
            return True
        is_heard = self._events.watches.get(path.rpartition("/")[0], -1) >= 0
        return span.is_done(exists, is_heard, self.watched.pids)

    def _end(self, statuses: dict[str, os.stat_result | None]) -> None:
        if statuses:
            self._take_events()  # Of what was done before those looks.
            left = {path: self._copies.left(path, it, self._spans.pop(path).found) for path, it in statuses.items()}
            self.watched.record.note(LEFT, versions=left)
            self._events.keep_only({path.rpartition("/")[0] for path in self._spans})


def _is_special(path: str) -> bool:
    return (status := _lstat(path)) is not None and not stat.S_ISREG(status.st_mode)


def _access(status: os.stat_result) -> tuple[int, int, int]:
    # A write clears the setuid and setgid bits.
    return status.st_mode & 0o777, status.st_uid, status.st_gid


def _lstat(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None
