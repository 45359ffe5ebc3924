"""Carrying out a plan. Each file is whole at every moment, and deletions come last."""

import os
import shutil
import stat
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from takeback.contract.errors import TakebackError
from takeback.effects.changeset import ancestors_of, parent_of
from takeback.effects.plan import Plan
from takeback.store.blobs import Blobs, digest_of
from takeback.store.contents import CHUNK, file_entry, open_for_reading, read_chunks, stored_chunks
from takeback.store.durable import write_all
from takeback.store.stat_cache import stamp
from takeback.store.trees import FIFO, FILE, FOLDER, LINK, Entry, kind_of

_OWNER_ALL = stat.S_IRWXU
_EMPTY_CHUNK = bytes(CHUNK)
_BATCH_FILES = 1000
_BATCH_BYTES = 64 << 20
_RENAMERS = 4


class _Unit(NamedTuple):
    entries: dict[str, Entry | None]
    staged: list[str]


def temporary_for(path: str) -> str:
    """The same each time, so that a second try clears what a crash left."""
    return f"{parent_of(path)}/.takeback-{digest_of(os.fsencode(path)).hex()[:16]}.tmp"


def closed_folders(plan: Plan) -> dict[str, int]:
    """Read-only folders that have to be opened for the plan's writes, with their modes."""
    written_in = {*map(parent_of, plan.writes), *(folder for folder, caches in plan.caches.items() if caches)}
    folders = {folder: plan.disk.actual(folder) for folder in written_in if folder}
    return {
        folder: entry.mode
        for folder, entry in folders.items()
        if entry and entry.kind == FOLDER and entry.mode & _OWNER_ALL != _OWNER_ALL
    }


def set_modes(modes: dict[str, int]) -> None:
    for folder, mode in modes.items():
        with suppress(OSError):
            # By now, it or a folder above it may have turned back into a link.
            if os.path.realpath(folder) == folder and os.path.isdir(folder):
                os.chmod(folder, mode)


class Writer:
    """Paths that it could not write move from the plan's `writes` to its `problems`."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._disk = plan, plan.disk
        self._todo = {path: entry for path, entry in plan.writes.items() if entry != plan.disk.actual(path)}
        self._units = {path: unit for unit in plan.units for path in unit}
        self._roots = set(plan.changeset.before.roots)
        self._write_failed = False
        self._is_root = os.geteuid() == 0

    def run(self) -> None:
        closed = closed_folders(self._plan)
        set_modes({folder: mode | _OWNER_ALL for folder, mode in closed.items()})
        try:
            self._write_everything()
        finally:
            set_modes(closed)
            self._set_folder_modes()
        sync_roots(self._roots)

    def _write_everything(self) -> None:
        todo, first = self._todo, self._plan.first
        folders_in_the_way = {
            path for path, entry in todo.items() if entry and entry.kind != FOLDER == self._kind_now(path)
        }
        writes = sorted(path for path in todo.keys() - folders_in_the_way if todo[path] or path in self._units)
        for path in writes:
            if kind_of(todo.get(path)) == FOLDER:
                self._attempt(path)
        self._attempt_in_batches([path for path in writes if path in first])
        self._attempt_in_batches(writes)

        # Deepest first, and first what must make room for a file.
        rest = sorted(todo, reverse=True)
        rest.sort(key=lambda path: folders_in_the_way.isdisjoint([path, *ancestors_of(path)]))
        for path in rest:
            if self._write_failed:
                self._plan.leave(path, "")
            else:
                self._attempt(path)

    def _attempt(self, path: str) -> None:
        if unit := self._prepare(path):
            self._account_for(unit, self._commit(unit))

    def _attempt_in_batches(self, paths: list[str]) -> None:
        """New contents reach the disk before they take a name, so that even a power cut leaves files whole."""
        batch, size = [], 0
        for number, path in enumerate(paths, 1):
            if unit := self._prepare(path):
                batch.append(unit)
                size += sum(entry.size for entry in unit.entries.values() if entry)
            if batch and (len(batch) == _BATCH_FILES or size >= _BATCH_BYTES or number == len(paths)):
                sync_roots(self._roots)
                # Threads, because a rename mostly waits for the old file's blocks to be freed.
                shares = [batch[start::_RENAMERS] for start in range(min(_RENAMERS, len(batch)))]
                with ThreadPoolExecutor(_RENAMERS) as pool:
                    results = list(pool.map(lambda share: [(unit, self._commit(unit)) for unit in share], shares))
                for unit, error in chain.from_iterable(results):
                    self._account_for(unit, error)
                batch, size = [], 0

    def _prepare(self, path: str) -> _Unit | None:
        """Stage a path, with all that has to be written together with it."""
        if path not in self._todo:
            return None
        unit = _Unit({each: self._todo.pop(each) for each in self._units.get(path, [path]) if each in self._todo}, [])
        try:
            for member, entry in unit.entries.items():
                if entry is not None and not self._only_mode_differs(member, entry):
                    unit.staged.append(member)
                    self._stage(member, entry)
        except (OSError, TakebackError) as error:
            self._account_for(unit, error)
            return None
        return unit

    def _commit(self, unit: _Unit) -> OSError | TakebackError | None:
        try:
            for path in unit.entries:
                self._check_untouched(path)
            for path, entry in unit.entries.items():
                self._put_in_place(path, entry, path in unit.staged)
        except (OSError, TakebackError) as error:
            return error
        return None

    def _account_for(self, unit: _Unit, error: OSError | TakebackError | None) -> None:
        if error:
            for path in unit.staged:
                clear_temporary(path)
            self._write_failed |= isinstance(error, OSError) and any(unit.entries.values())
            self._give_up(list(unit.entries), error)

    def _give_up(self, paths: list[str], error: OSError | TakebackError) -> None:
        why = error.reason if isinstance(error, TakebackError) else f"it could not be written: {error.strerror}"
        explained = any(path in self._plan.problems for path in ancestors_of(paths[0])) or (
            self._kind_now(paths[0]) == FOLDER and any(parent_of(p) == paths[0] for p in self._plan.problems)
        )
        for path in paths:
            self._plan.leave(path, why if path == paths[0] and not explained else "")
        for path in self._plan.resting_on(paths[0]):
            if path in self._todo:
                del self._todo[path]
                self._plan.leave(path, "")

    def _kind_now(self, path: str) -> str | None:
        return kind_of(self._disk.actual(path))

    def _only_mode_differs(self, path: str, entry: Entry) -> bool:
        now = self._disk.actual(path)
        if now is None or now._replace(mode=entry.mode) != entry or path in self._plan.mtimes:
            return False
        # A hard link shares its mode with a file that may lie outside.
        return now.kind == FOLDER or self._disk.statuses[path].st_nlink == 1

    def _stage(self, path: str, entry: Entry) -> None:
        if parent_of(path) in self._plan.problems and self._kind_now(parent_of(path)) != FOLDER:
            raise TakebackError("conflict", "its folder could not be made")
        temporary = temporary_for(path)
        if entry.kind == FILE:
            self._stage_file(path, temporary, entry)
            return
        if entry.kind == LINK:
            os.symlink(entry.ref, os.fsencode(temporary))
        elif entry.kind == FOLDER:
            os.mkdir(temporary)
        elif entry.kind == FIFO:
            os.mkfifo(temporary)
        else:
            os.mknod(temporary, stat.S_IFSOCK)
        self._keep_owner(path, temporary)
        if entry.kind != LINK:
            os.chmod(temporary, entry.mode | (_OWNER_ALL if entry.kind == FOLDER else 0))

    def _stage_file(self, path: str, temporary: str, entry: Entry) -> None:
        fd = os.open(temporary, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            write_stored(self._disk.blobs, entry, fd)
            self._keep_owner(path, temporary)
            os.fchmod(fd, entry.mode)
            if path in self._plan.mtimes:
                os.utime(fd, ns=(time.time_ns(), self._plan.mtimes[path]))
            else:
                self._outdate_bytecode(path, fd, entry)
        finally:
            os.close(fd)

    def _keep_owner(self, path: str, temporary: str) -> None:
        """Root must not leave its own files in somebody's project."""
        if self._is_root:
            statuses = self._disk.statuses
            like = next((statuses[known] for known in (path, *ancestors_of(path)) if known in statuses), None)
            if like and (like.st_uid, like.st_gid) != (0, 0):
                with suppress(OSError):
                    os.chown(temporary, like.st_uid, like.st_gid, follow_symlinks=False)

    def _outdate_bytecode(self, path: str, fd: int, entry: Entry) -> None:
        """Python trusts its cache when the size and the whole second of the mtime are the same."""
        replaced = self._disk.statuses.get(path)
        if replaced and path.endswith(".py") and replaced.st_size == entry.size:
            now, second = time.time(), int(replaced.st_mtime)
            if now - 1.1 <= second <= now + 60:
                os.utime(fd, (now, max(now, second + 1)))

    def _check_untouched(self, path: str) -> None:
        if self._kind_now(path) == FOLDER:
            return
        planned = self._disk.statuses.get(path) if self._disk.actual(path) else None
        try:
            now = os.lstat(path)
        except FileNotFoundError:
            now = None
        if (planned and stamp(planned)) == (now and stamp(now)):
            return
        # Replacing one name of a hard link moves the ctime of the others.
        if not (planned and now and planned.st_nlink > 1 and self._holds(path, self._disk.actual(path))):
            raise TakebackError("conflict", "it was changed during the revert")

    @staticmethod
    def _holds(path: str, entry: Entry | None) -> bool:
        if entry is None or entry.kind != FILE:
            return True
        fd = open_for_reading(path)
        try:
            return file_entry(read_chunks(fd), entry.mode) == entry
        finally:
            os.close(fd)

    def _put_in_place(self, path: str, entry: Entry | None, staged: bool) -> None:
        kind_now = self._kind_now(path)
        if entry and not staged:
            os.chmod(path, entry.mode | (_OWNER_ALL if entry.kind == FOLDER else 0))
            return
        if kind_now == FOLDER:
            for cache in self._plan.caches.get(path, ()):
                _remove_cache(cache)
            os.rmdir(path)
        elif kind_now and (entry is None or entry.kind == FOLDER):
            os.unlink(path)
        if entry:
            os.rename(temporary_for(path), path)

    def _set_folder_modes(self) -> None:
        for path, entry in sorted(self._plan.writes.items(), reverse=True):
            if entry and entry.kind == FOLDER and path not in self._todo:
                try:
                    os.chmod(path, entry.mode)
                except OSError as error:
                    self._plan.leave(path, f"its mode could not be set: {error.strerror}")


def write_stored(blobs: Blobs, entry: Entry, fd: int) -> None:
    """Fill a new file, and read it back."""
    for chunk in stored_chunks(blobs, entry):
        if chunk == _EMPTY_CHUNK:
            os.ftruncate(fd, os.lseek(fd, CHUNK, os.SEEK_CUR))
        else:
            write_all(fd, chunk)
    os.lseek(fd, 0, os.SEEK_SET)
    if file_entry(read_chunks(fd), entry.mode) != entry:
        raise TakebackError("io_error", "it did not read back as it was written")


def _remove_cache(cache: str) -> None:
    for folder, _, _ in os.walk(cache):
        with suppress(OSError):
            os.chmod(folder, _OWNER_ALL)
    shutil.rmtree(cache)


def clear_temporary(path: str) -> None:
    temporary = temporary_for(path)
    with suppress(OSError):
        (os.rmdir if stat.S_ISDIR(os.lstat(temporary).st_mode) else os.unlink)(temporary)


def sync_roots(roots: set[str]) -> None:
    """A revert is confirmed only once it would survive a power cut. One call is far cheaper than one a file."""
    if sys.platform != "linux":
        os.sync()
        return
    import ctypes

    for root in roots:
        with suppress(OSError):
            fd = os.open(root if os.path.isdir(root) else parent_of(root), os.O_RDONLY)
            ctypes.CDLL(None).syncfs(fd)
            os.close(fd)
