"""Reads the files as they are now, the way a snapshot sees them."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from functools import cached_property

from takeback.effects.files.paths import ancestors_of, parent_of
from takeback.effects.files.permissions import Privileges
from takeback.store.blobs.store import Blobs
from takeback.store.snapshots.chunks import file_entry, open_for_reading, split, whole_entry
from takeback.store.snapshots.disk_allowance import NO_ROOM, DiskAllowance
from takeback.store.snapshots.metadata import read_metadata
from takeback.store.snapshots.scan import barrier, entry_without_contents, unprotected
from takeback.store.snapshots.scope import SnapshotScope, is_live_database
from takeback.store.snapshots.trees import FOLDER, UNPROTECTED, Entry, kind_of
from takeback.store.system import mounts


class Disk:
    """A view of the disk, over which a plan may `assume` other entries.

    Each file that is looked at is stored, and read back, so that nothing replaced is ever lost. No link is followed:
    what lies behind one counts as absent. No mount is entered that the run did not begin with.
    """

    def __init__(self, blobs: Blobs, scope: SnapshotScope) -> None:
        self.blobs, self.scope = blobs, scope
        self.assumed: dict[str, Entry | None] = {}
        """What a plan is to assume in place of what is there."""
        self._assumed_in: dict[str, set[str]] = {}
        self.statuses: dict[str, os.stat_result] = {}
        self._entries: dict[str, Entry | None] = {"": Entry(FOLDER)}
        self.mount_points = mounts.mounted()
        self._barriers = mounts.barriers(scope.workspace, scope.mounts, self.mount_points)
        self.unstored: set[str] = set()
        """Files that are not protected only because of their size."""
        self._names: dict[int, set[str]] | None = None

    def entry(self, path: str) -> Entry | None:
        if path in self.assumed:
            return self.assumed[path]
        parent = parent_of(path)
        if parent in self.assumed and kind_of(self.assumed[parent]) not in (FOLDER, UNPROTECTED):
            return None
        return self.actual(path)

    def actual(self, path: str) -> Entry | None:
        if path not in self._entries:
            parent = self.actual(parent_of(path))
            if path in self._barriers:
                self._entries[path] = barrier(os.fsencode(path), self._barriers[path])
            elif kind_of(parent) == FOLDER:
                self._entries[path] = self._look(path)
            else:
                self._entries[path] = parent if kind_of(parent) == UNPROTECTED else None
        return self._entries[path]

    def status(self, path: str) -> os.stat_result | None:
        """Return the status of what is really there, without reading it."""
        if path not in self._barriers and kind_of(self.actual(parent_of(path))) == FOLDER:
            with suppress(OSError):
                return self.statuses.get(path) or os.lstat(path)
        return None

    def take_as(self, path: str, entry: Entry) -> None:
        """Take what is at a path for a given entry, because it must not be read."""
        if path not in self.assumed and (status := self.status(path)):
            self._entries[path], self.statuses[path] = entry, status

    def attainable(self, path: str, entry: Entry) -> Entry:
        """Return the nearest to an entry that this user can put there."""
        if self._privileges.suffice_for(entry):
            return entry
        stays = entry.kind == FOLDER == kind_of(self.entry(path))
        folder = next((self.statuses[each] for each in ancestors_of(path) if each in self.statuses), None)
        return self._privileges.attainable(entry, folder, self.statuses.get(path) if stays else None)

    def names_of(self, path: str, roots: Iterable[str]) -> set[str]:
        """Return the protected hard links of a file. The first call lists every folder."""
        if self._names is None:
            self._names = self._list_by_inode(roots)
        entry = self.entry(path)
        others = self._names.get(entry.inode, set()) if entry else set()
        return {path} | {name for name in others if self.entry(name) == entry}

    def _list_by_inode(self, roots: Iterable[str]) -> dict[int, set[str]]:
        names: dict[int, set[str]] = {}
        folders = [root for root in roots if kind_of(self.actual(root)) == FOLDER]
        while folders:
            with suppress(OSError), os.scandir(folders.pop()) as items:
                for item in items:
                    is_folder = item.is_dir(follow_symlinks=False)
                    if item.path in self._barriers or self.scope.leaves_out(os.fsencode(item.path), is_folder):
                        continue
                    if is_folder:
                        folders.append(item.path)
                    else:
                        names.setdefault(item.inode(), set()).add(item.path)
        return names

    @cached_property
    def _privileges(self) -> Privileges:
        return Privileges()

    @cached_property
    def _allowance(self) -> DiskAllowance:
        return DiskAllowance(self.blobs)

    def children(self, folder: str) -> list[str]:
        found = set(self._assumed_in.get(folder, ()))
        if kind_of(self.actual(folder)) == FOLDER:
            with suppress(FileNotFoundError):
                found |= {f"{folder}/{name}" for name in os.listdir(folder)}
        return sorted(path for path in found if self.assumed.get(path, True))

    def keep(self, data: bytes, mode: int) -> Entry:
        """Store contents that a plan made."""
        return file_entry(split(data), mode, self._put)

    def assume(self, entries: dict[str, Entry | None]) -> None:
        self.assumed.update(entries)
        for path in entries:
            self._assumed_in.setdefault(parent_of(path), set()).add(path)

    def with_assumed(self, entries: dict[str, Entry | None]) -> "Disk":
        """Return another view of the same disk, with more entries assumed."""
        other = copy(self)
        other.assumed = {}
        other._assumed_in = {}
        other.assume(self.assumed | entries)
        return other

    def _put(self, data: bytes) -> bytes:
        if self.scope.settings.watch == "processes":
            # It may be from outside the workspace, and a pin would send it to the shared store. Its receipt keeps it.
            return self.blobs.put_unpinned(data, verify=True)
        return self.blobs.put(data, verify=True)

    def _look(self, path: str) -> Entry | None:
        try:
            status = self.statuses[path] = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            return Entry(UNPROTECTED, ref=f"it cannot be read: {error.strerror}".encode())
        mode = stat.S_IMODE(status.st_mode)
        if stat.S_ISDIR(status.st_mode):
            if os.path.lexists(f"{path}/postmaster.pid") and is_live_database(os.listdir(os.fsencode(path))):
                return unprotected(status, "it holds a running PostgreSQL server's data")
            with suppress(OSError):
                return Entry(FOLDER, mode, 0, b"", read_metadata(path, status), status.st_ino)
            return Entry(FOLDER, mode, inode=status.st_ino)
        try:
            entry = entry_without_contents(os.fsencode(path), status, self.scope)
            if entry is None and not self._allowance.take(path, status.st_size):
                entry = unprotected(status, NO_ROOM)
            if entry:
                self.unstored.update([path] if stat.S_ISREG(status.st_mode) else [])
                return entry
            fd = open_for_reading(path)
        except OSError as error:
            return unprotected(status, f"it cannot be read: {error.strerror}")
        try:
            return whole_entry(fd, status, self._put)
        finally:
            os.close(fd)
