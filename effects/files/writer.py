"""Writes a revert's plan to the disk. Each file that is replaced is whole at every moment, and deletions come last."""

import errno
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
from takeback.effects.files.paths import ancestors_of, parent_of
from takeback.effects.files.permissions import applied, copy_label, shortfall
from takeback.effects.files.plan.planner import FilePlan
from takeback.effects.files.write_in_place import overwrite
from takeback.store.blobs.store import Blobs, digest_of
from takeback.store.snapshots.chunks import CHUNK, file_entry, read_chunks, read_entry, stored_chunks
from takeback.store.snapshots.stat_cache import stamp
from takeback.store.snapshots.trees import FIFO, FILE, FOLDER, LINK, UNPROTECTED, Entry, kind_of
from takeback.store.system.atomic_files import write_all

_PRIVATE = 0o600
_OWNER_ALL = stat.S_IRWXU
_EMPTY_CHUNK = bytes(CHUNK)
_BATCH_FILES = 1000
_BATCH_BYTES = 64 << 20
_RENAMERS = 4


class _Unit(NamedTuple):
    entries: dict[str, Entry | None]
    staged: list[str]


def temporary_for(path: str) -> str:
    """Return a path's temporary name. It is the same each time, so that a second try clears what a crash left."""
    return f"{parent_of(path)}/.takeback-{digest_of(os.fsencode(path)).hex()[:16]}.tmp"


def closed_folders(plan: FilePlan) -> dict[str, int]:
    """Return the read-only folders that have to be opened for the plan's writes, with their modes."""
    written_in = {*map(parent_of, plan.writes), *(folder for folder, caches in plan.caches.items() if caches)}
    folders = {folder: plan.disk.actual(folder) for folder in written_in if folder}
    return {
        folder: entry.mode
        for folder, entry in folders.items()
        if entry and entry.kind == FOLDER and entry.mode & _OWNER_ALL != _OWNER_ALL
    }


def _file_systems_outside(plan: FilePlan) -> set[str]:
    """Return a folder on each file system that the plan writes on outside the workspace."""
    by_device = {}
    for folder in {parent_of(path) for path in plan.writes if plan.changeset.is_outside(path)}:
        if status := plan.disk.statuses.get(folder):
            by_device[status.st_dev] = folder
    return set(by_device.values())


def set_modes(modes: dict[str, int]) -> None:
    for folder, mode in modes.items():
        with suppress(OSError):
            # By now, it or a folder above it may have turned back into a link.
            if os.path.realpath(folder) == folder and os.path.isdir(folder):
                os.chmod(folder, mode)


class PlanWriter:
    """Carries out a plan. Paths that it could not write move from the plan's `writes` to its `problems`."""

    def __init__(self, plan: FilePlan) -> None:
        self._plan, self._disk = plan, plan.disk
        self._todo = {
            path: entry for path, entry in plan.writes.items() if entry != plan.disk.actual(path) or path in plan.links
        }
        for place in plan.renames.values():  # The rename takes it away.
            self._todo.pop(place, None)
        self._batch: list[_Unit] = []
        self._first_names: dict[str, str] = {}
        """For each source of `plan.links` that is new, the name under which it was staged."""
        self._link_sources = set(plan.links.values())
        self._overwritten: set[tuple[int, int]] = set()
        self._units = {path: unit for unit in plan.units for path in unit}
        self._roots = {*plan.changeset.before.roots, *plan.changeset.linked_from, *_file_systems_outside(plan)}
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
        todo = self._todo
        folders_in_the_way = {
            path for path, entry in todo.items() if entry and entry.kind != FOLDER == self._kind_now(path)
        }
        writes = sorted(path for path in todo.keys() - folders_in_the_way if todo[path] or path in self._units)
        for path in writes:
            if kind_of(todo.get(path)) == FOLDER:
                self._attempt(path)
        self._attempt_in_batches([path for path in writes if path in self._plan.first])
        for path in writes:
            if path in self._plan.in_place and "/.git/" not in path:  # It may be what frees space for the others.
                self._attempt(path)
        self._attempt_in_batches(writes)

        # Deepest first, and first what must make way for a file.
        rest = sorted(todo, reverse=True)
        rest.sort(key=lambda path: folders_in_the_way.isdisjoint([path, *ancestors_of(path)]))
        for path in rest:
            if self._write_failed and path in self._todo:
                self._leave(path, "")
            else:
                self._attempt(path)

    def _attempt(self, path: str) -> None:
        if unit := self._prepare(path):
            self._account_for(unit, self._commit(unit))

    def _attempt_in_batches(self, paths: list[str]) -> None:
        """Write paths in batches.

        New contents reach the disk before they take a name, so that even a power cut leaves files whole.
        """
        size = 0
        for path in paths:
            if unit := self._prepare(path):
                self._batch.append(unit)
                size += sum(entry.size for entry in unit.entries.values() if entry and entry.kind == FILE)
            if len(self._batch) == _BATCH_FILES or size >= _BATCH_BYTES:
                self._commit_batch()
                size = 0
        self._commit_batch()

    def _commit_batch(self) -> None:
        batch = self._batch
        self._batch = []
        if batch:
            sync_roots(self._roots)
            # Threads, because a rename mostly waits for the old file's blocks to be freed.
            shares = [batch[start::_RENAMERS] for start in range(min(_RENAMERS, len(batch)))]
            with ThreadPoolExecutor(_RENAMERS) as pool:
                results = list(pool.map(lambda share: [(unit, self._commit(unit)) for unit in share], shares))
            for unit, error in chain.from_iterable(results):
                self._account_for(unit, error)

    def _prepare(self, path: str) -> _Unit | None:
        """Stage a path, with all that has to be written together with it."""
        if path not in self._todo:
            return None
        unit = _Unit({each: self._todo.pop(each) for each in self._units.get(path, [path]) if each in self._todo}, [])
        try:
            for member, entry in unit.entries.items():
                if entry is not None and self._needs_a_new_one(member, entry):
                    unit.staged.append(member)
                    if not self._stage_or_free_space(member, entry):
                        unit.staged.pop()
        except (OSError, TakebackError) as error:
            self._account_for(unit, error)
            return None
        return unit

    def _stage_or_free_space(self, path: str, entry: Entry) -> bool:
        """Stage a path, and free space for it if the disk is full.

        Returns False if it is to be overwritten instead, because it has grown much and a second copy does not fit.
        """
        for free_space in (self._commit_batch, self._delete_early, None):
            try:
                self._stage(path, entry)
                return True
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                clear_temporary(path)
                if free_space:
                    free_space()
                elif not self._has_only_grown(path, entry):
                    raise
        self._plan.in_place.add(path)
        return False

    def _has_only_grown(self, path: str, entry: Entry) -> bool:
        now = self._disk.statuses.get(path)
        if now is None or entry.kind != FILE or path in self._plan.links:
            return False
        return stat.S_ISREG(now.st_mode) and now.st_nlink == 1 and now.st_size > entry.size + CHUNK

    def _delete_early(self) -> None:
        """Free space by making the deletions early.

        That spares what another write needs, or what may be another's only copy outside the store.
        """
        wanted = {entry.ref for entry in self._plan.writes.values() if entry}
        for path, entry in list(self._todo.items()):
            now = self._disk.actual(path)
            goes_with_others = path in self._units or "/.git/" in path
            if now is None or now.kind not in (FILE, UNPROTECTED) or goes_with_others:
                continue
            is_needed = (now.ref in wanted and now.size) or path in self._link_sources
            if entry is None and not is_needed:
                self._attempt(path)
            elif entry and self._has_only_grown(path, entry):
                self._plan.in_place.add(path)
                self._attempt(path)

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
        explained = any(map(self._is_left, ancestors_of(paths[0]))) or (
            self._kind_now(paths[0]) == FOLDER and any(parent_of(p) == paths[0] for p in self._plan.problems)
        )
        for path in paths:
            self._leave(path, why if path == paths[0] and not explained else "")
        for path in self._plan.depending_on(paths[0]):
            if path in self._todo:
                del self._todo[path]
                self._plan.leave(path, "")

    def _leave(self, path: str, why: str) -> None:
        self._plan.problems.pop(path, None)  # What it would have lacked no longer matters.
        self._plan.leave(path, why)
        self._plan.discarded.discard(path)
        if path in self._plan.renames:
            self._plan.leave(self._plan.renames[path], "")

    def _is_left(self, path: str) -> bool:
        return path in self._plan.problems and path not in self._plan.writes

    def _kind_now(self, path: str) -> str | None:
        return kind_of(self._disk.actual(path))

    def _needs_a_new_one(self, path: str, entry: Entry) -> bool:
        now = self._disk.actual(path)
        plan = self._plan
        if entry.kind == FILE and path in self._disk.mount_points and kind_of(now) == FILE:
            plan.in_place.add(path)  # Nothing can be renamed onto it.
        if path in plan.renames or path in plan.in_place or entry.kind == FOLDER == kind_of(now):
            return False
        differs_beyond_mode = now is None or now._replace(mode=entry.mode) != entry
        if differs_beyond_mode or path in plan.mtimes or path in plan.links:
            return True
        # Only its mode differs. A hard link shares that with a file that may lie outside.
        return self._disk.statuses[path].st_nlink > 1

    def _stage(self, path: str, entry: Entry) -> None:
        if self._is_left(parent_of(path)) and self._kind_now(parent_of(path)) != FOLDER:
            raise TakebackError("conflict", "its folder could not be made")
        temporary = temporary_for(path)
        if path in self._plan.links and self._stage_link(path, temporary, entry):
            return
        # Private at first, which also keeps an inherited ACL out of force.
        if entry.kind == FILE:
            self._stage_file(path, temporary, entry)
            return
        if entry.kind == LINK:
            os.symlink(entry.ref, os.fsencode(temporary))
        elif entry.kind == FOLDER:
            os.mkdir(temporary, _OWNER_ALL)
        elif entry.kind == FIFO:
            os.mkfifo(temporary, _PRIVATE)
        else:
            os.mknod(temporary, stat.S_IFSOCK | _PRIVATE)
        self._keep_owner(path, temporary, entry)
        self._apply(path, temporary, entry)

    def _stage_link(self, path: str, temporary: str, entry: Entry) -> bool:
        """Stage a hard link. Returns False if a file of its own has to be made."""
        plan = self._plan
        source = self._plan.links[path]
        was_moved = source in plan.writes and plan.writes[source] is None
        if source in self._first_names and not self._is_left(self._first_names[source]):
            source = self._first_names[source]
            was_moved = False
            if source == path:  # It is being staged again.
                return False
            source = temporary_for(source) if os.path.lexists(temporary_for(source)) else source
        elif (plan.writes.get(source) and source not in plan.in_place) or self._is_left(source):
            self._first_names[source] = path
            return False
        try:
            os.link(source, temporary, follow_symlinks=False)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            if was_moved:
                self._first_names[source] = path
            else:
                plan.problems.setdefault(path, f"it could not be made a hard link again: {error.strerror}")
            return False
        return True

    def _stage_file(self, path: str, temporary: str, entry: Entry) -> None:
        fd = os.open(temporary, os.O_RDWR | os.O_CREAT | os.O_EXCL, _PRIVATE)
        try:
            write_stored(self._disk.blobs, entry, fd)
            self._set_time(path, fd, entry)
            self._keep_owner(path, temporary, entry)
            copy_label(path, fd)
            self._apply(path, fd, entry)
        finally:
            os.close(fd)

    def _set_time(self, path: str, fd: int, entry: Entry) -> None:
        now = self._disk.actual(path)
        if path in self._plan.mtimes:
            os.utime(fd, ns=(time.time_ns(), self._plan.mtimes[path]))
        elif now and now.kind == FILE and now.ref == entry.ref:  # Its contents stay, so nothing has to be rebuilt.
            os.utime(fd, ns=(time.time_ns(), self._disk.statuses[path].st_mtime_ns))

    def _apply(self, path: str, target: int | str, entry: Entry, is_last: bool = False) -> None:
        """Apply an entry's permissions. A folder stays open to its owner until all in it is written."""
        if entry.kind == FOLDER and not is_last:
            mode = applied(target, entry).mode
            if mode & _OWNER_ALL != _OWNER_ALL:
                os.chmod(target, mode | _OWNER_ALL)
        elif why := shortfall(entry, got := applied(target, entry)):
            self._plan.fall_short(path, got, why)

    def _overwrite(self, path: str, entry: Entry) -> None:
        now = self._disk.actual(path)
        status = self._disk.statuses[path]
        if (status.st_dev, status.st_ino) in self._overwritten:  # Under another of its names.
            return
        if now and now.ref != entry.ref:
            overwrite(self._disk.blobs, path, now, entry, write_stored, lambda fd: self._set_time(path, fd, entry))
        self._overwritten.add((status.st_dev, status.st_ino))
        self._apply(path, path, entry)

    def _keep_owner(self, path: str, temporary: str, entry: Entry) -> None:
        """Give a file with no recorded owner that of its surroundings, so that root leaves none of its own there."""
        if self._is_root and entry.metadata is None:
            statuses = self._disk.statuses
            like = next((statuses[known] for known in (path, *ancestors_of(path)) if known in statuses), None)
            if like and (like.st_uid, like.st_gid) != (0, 0):
                with suppress(OSError):
                    os.chown(temporary, like.st_uid, like.st_gid, follow_symlinks=False)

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
        if planned and now and os.path.samestat(planned, now):
            if (now.st_dev, now.st_ino) in self._overwritten:
                return
            # Making or replacing one name of a hard link moves the ctime of the others.
            if (planned.st_nlink > 1 or path in self._link_sources) and self._holds(path, self._disk.actual(path)):
                return
        raise TakebackError("conflict", "it was changed during the revert")

    @staticmethod
    def _holds(path: str, entry: Entry | None) -> bool:
        return entry is None or entry.kind != FILE or read_entry(path) == entry

    def _put_in_place(self, path: str, entry: Entry | None, staged: bool) -> None:
        kind_now = self._kind_now(path)
        if path in self._plan.renames:
            return os.rename(self._plan.renames[path], path)
        if entry and path in self._plan.in_place:
            return self._overwrite(path, entry)
        if entry and not staged:
            return self._apply(path, path, entry) if kind_now == FOLDER else os.chmod(path, entry.mode)
        if kind_now == FOLDER:
            for cache in self._plan.caches.get(path, ()):
                _remove_cache(cache)
            os.rmdir(path)
        elif kind_now and (entry is None or entry.kind == FOLDER):
            os.unlink(path)
        if entry:
            os.rename(temporary_for(path), path)
        if path in self._plan.links:
            clear_temporary(path)  # Renaming one name of a file to another does nothing.

    def _set_folder_modes(self) -> None:
        for path, entry in sorted(self._plan.writes.items(), reverse=True):
            if entry and entry.kind == FOLDER and path not in self._todo:
                try:
                    self._apply(path, path, entry, is_last=True)
                except OSError as error:
                    self._leave(path, f"its mode could not be set: {error.strerror}")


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
    """Flush the file systems of some roots, so that a revert would survive a power cut.

    One call is far cheaper than one a file.
    """
    if sys.platform != "linux":
        os.sync()
        return
    import ctypes

    for root in roots:
        with suppress(OSError):
            fd = os.open(root if os.path.isdir(root) else parent_of(root), os.O_RDONLY)
            ctypes.CDLL(None).syncfs(fd)
            os.close(fd)
