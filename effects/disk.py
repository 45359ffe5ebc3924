"""The files as they are now, seen the way a snapshot sees them."""

import os
import stat
from contextlib import suppress

from takeback.effects.changeset import parent_of
from takeback.store.blobs import Blobs
from takeback.store.contents import file_entry, open_for_reading, read_chunks, split
from takeback.store.scan import entry_without_contents, unprotected
from takeback.store.scope import Scope, is_live_database
from takeback.store.trees import FOLDER, UNPROTECTED, Entry, kind_of


class Disk:
    """Each file that is looked at is stored, and read back, so that nothing replaced is ever lost.

    No link is followed: what lies behind one counts as absent.
    """

    def __init__(self, blobs: Blobs, scope: Scope) -> None:
        self.blobs, self.scope = blobs, scope
        self.pretend: dict[str, Entry | None] = {}
        """What a plan is to assume in place of what is there."""
        self._pretended_in: dict[str, set[str]] = {}
        self.statuses: dict[str, os.stat_result] = {}
        self._entries: dict[str, Entry | None] = {"": Entry(FOLDER)}

    def entry(self, path: str) -> Entry | None:
        if path in self.pretend:
            return self.pretend[path]
        parent = parent_of(path)
        if parent in self.pretend and kind_of(self.pretend[parent]) not in (FOLDER, UNPROTECTED):
            return None
        return self.actual(path)

    def actual(self, path: str) -> Entry | None:
        if path not in self._entries:
            parent = self.actual(parent_of(path))
            if kind_of(parent) == FOLDER:
                self._entries[path] = self._look(path)
            else:
                self._entries[path] = parent if kind_of(parent) == UNPROTECTED else None
        return self._entries[path]

    def children(self, folder: str) -> list[str]:
        found = set(self._pretended_in.get(folder, ()))
        if kind_of(self.actual(folder)) == FOLDER:
            with suppress(FileNotFoundError):
                found |= {f"{folder}/{name}" for name in os.listdir(folder)}
        return sorted(path for path in found if self.pretend.get(path, True))

    def keep(self, data: bytes, mode: int) -> Entry:
        """Store contents that a plan made."""
        return file_entry(split(data), mode, self._put)

    def assume(self, entries: dict[str, Entry | None]) -> None:
        self.pretend.update(entries)
        for path in entries:
            self._pretended_in.setdefault(parent_of(path), set()).add(path)

    def _put(self, data: bytes) -> bytes:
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
            return Entry(FOLDER, mode)
        try:
            entry = entry_without_contents(os.fsencode(path), status, self.scope)
            if entry:
                return entry
            fd = open_for_reading(path)
        except OSError as error:
            return unprotected(status, f"it cannot be read: {error.strerror}")
        try:
            return file_entry(read_chunks(fd), mode, self._put)
        finally:
            os.close(fd)
