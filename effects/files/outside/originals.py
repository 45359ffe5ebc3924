"""Stores what is at a path outside the workspace, just before a call changes it. It runs in the tracer."""

import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from takeback.contract.text import size_text
from takeback.effects.base.sqlite_files import database_of
from takeback.effects.files.outside.servers import LiveServers
from takeback.effects.files.outside.spool import NoRoom, SpoolWriter
from takeback.effects.files.outside_part import Coverage
from takeback.store.runs.stored_run import StoredRun
from takeback.store.snapshots.capture import READ_TRIES
from takeback.store.snapshots.chunks import open_for_reading, whole_entry
from takeback.store.snapshots.disk_allowance import NO_ROOM
from takeback.store.snapshots.metadata import read_metadata
from takeback.store.snapshots.scan import entry_without_contents, unprotected
from takeback.store.snapshots.scope import SnapshotScope
from takeback.store.snapshots.stat_cache import stamp, trusted_stamp
from takeback.store.snapshots.trees import FOLDER, UNPROTECTED, Entry

_PATHS_REMEMBERED = 50_000
"""One that is forgotten is stored again, and the first copy counts."""

IsFollowed = Callable[[str], bool]


class OriginalsWriter:
    """Stores each path once in an action, within the limits that the policy sets for the workspace."""

    def __init__(self, run: StoredRun) -> None:
        spec, state = run.spec, run.log.state()
        self._run = run
        self._scope = SnapshotScope(spec.workspace, spec.settings, str(run.home.path))
        self._coverage = Coverage([spec.workspace, *state.tracked, *spec.repositories], spec.git_parts)
        self._databases = {each["name"] for each in state.databases or () if each["snapshot"]}
        self._spool: SpoolWriter | None = None
        self._stored: set[str] = set()
        self._servers = LiveServers()
        self._files = self._bytes = 0

    def has_snapshots_of(self, path: str) -> bool:
        """Whether the run protects a path in another way, so that its original need not be stored."""
        return self._coverage.holds(path) or database_of(path) in self._databases

    def before_change(self, pid: int, path: str, status: os.stat_result | None, is_deleted: bool) -> None:
        self._in_open_spool(lambda spool: self._store(spool, pid, path, status, is_deleted))

    def before_move(self, pid: int, source: str, target: str, is_followed: IsFollowed, is_exchange: bool) -> None:
        """Store all that a rename takes away or replaces, and note the paths at which it arrives."""

        def store(spool: SpoolWriter) -> None:
            for top in (source, target):
                for path, status in _walk(top, is_followed):
                    self._store(spool, pid, path, status)
            for old, new in ((source, target), (target, source))[: 1 + is_exchange]:
                for path in _arrivals(old, new, is_followed):
                    self._store(spool, pid, path, None)

        self._in_open_spool(store)

    def close(self) -> None:
        if self._spool:
            self._spool.close()
            self._spool = None

    def _in_open_spool(self, store: Callable[[SpoolWriter], None]) -> None:
        while True:
            if self._spool is None or self._spool.is_sealed:
                self.close()
                self._spool = SpoolWriter(self._run.folder, self._run.home.path / "store")
                self._stored, self._servers = set(), LiveServers()
                self._files = self._bytes = 0
            store(self._spool)
            self._spool.sync()
            if not self._spool.is_sealed:
                return

    def _store(
        self, spool: SpoolWriter, pid: int, path: str, status: os.stat_result | None, is_deleted: bool = False
    ) -> None:
        is_folder = status is not None and stat.S_ISDIR(status.st_mode)
        server = self._servers.around(path if is_folder else path.rpartition("/")[0])
        path = server or path
        if path in self._stored:
            return spool.add_again(pid, path)
        if server:
            spool.add(pid, path, Entry(UNPROTECTED, ref=self._servers.found[server].encode()))
        elif status is None:
            spool.add(pid, path, None)
        elif not stat.S_ISSOCK(status.st_mode):  # Without its server it is of no use.
            spool.add(pid, path, *self._entry_of(spool, path, status))
        if server or not is_deleted:
            if len(self._stored) >= _PATHS_REMEMBERED:
                self._stored = set()
            self._stored.add(path)

    def _entry_of(self, spool: SpoolWriter, path: str, status: os.stat_result) -> tuple[Entry, int]:
        """Return a path's entry and stamp. What cannot be stored has an entry that says why."""
        start = spool.size
        try:
            if stat.S_ISDIR(status.st_mode):
                metadata = None
                with suppress(OSError):
                    metadata = read_metadata(path, status)
                return Entry(FOLDER, stat.S_IMODE(status.st_mode), 0, b"", metadata, status.st_ino), 0
            if entry := entry_without_contents(os.fsencode(path), status, self._scope):
                return entry, stamp(status) if entry.kind == UNPROTECTED else 0
            if not (why := self._why_too_much(status.st_size)):
                if read := self._read(spool, path):
                    self._files += 1
                    self._bytes += read[0].size
                    return read
                why = "it kept changing while it was read"
        except NoRoom:
            why = NO_ROOM
        except OSError as error:
            why = f"it cannot be read: {error.strerror}"
        spool.cut(start)
        return unprotected(status, why), stamp(status)

    def _why_too_much(self, size: int) -> str | None:
        limits = self._scope.settings
        if self._files >= limits.max_files:
            return f"the action changed more than {limits.max_files:,} files outside the workspace (max_files)"
        if self._bytes + size > limits.max_size:
            return f"the action changed more than {size_text(limits.max_size)} outside the workspace (max_size)"
        return None

    @staticmethod
    def _read(spool: SpoolWriter, path: str) -> tuple[Entry, int] | None:
        start = spool.size
        for _ in range(READ_TRIES):
            fd = open_for_reading(path)
            try:
                read_at, status = time.time_ns(), os.fstat(fd)
                if not stat.S_ISREG(status.st_mode):
                    return None
                entry = whole_entry(fd, status, spool.put)
                if stamp(os.fstat(fd)) == stamp(status):
                    return entry, trusted_stamp(status, read_at)
            finally:
                os.close(fd)
            spool.cut(start)
        return None


def _arrivals(old: str, new: str, is_followed: IsFollowed) -> Iterator[str]:
    """Yield the followed paths at which a rename puts something."""
    return (new + path[len(old) :] for path, _ in _walk(old, lambda path: is_followed(new + path[len(old) :])))


def _walk(top: str, is_followed: IsFollowed) -> Iterator[tuple[str, os.stat_result]]:
    """Yield what is at a path and under it, as far as it is followed. No link is followed, and no mount entered."""
    try:
        status = os.lstat(top)
    except OSError:
        return
    if not is_followed(top):
        return
    yield top, status
    device = status.st_dev
    folders = [top] if stat.S_ISDIR(status.st_mode) else []
    while folders:
        try:
            items = os.scandir(folders.pop())
        except OSError:
            continue
        with items:
            for item in items:
                if not is_followed(item.path):
                    continue
                try:
                    status = item.stat(follow_symlinks=False)
                except OSError:
                    continue
                yield item.path, status
                if stat.S_ISDIR(status.st_mode) and status.st_dev == device:
                    folders.append(item.path)
