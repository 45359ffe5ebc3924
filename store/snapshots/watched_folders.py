"""Track which folders' listings still hold, by the kernel's events.

A folder is watched before it is listed, so a change is either in its listing or in the queue. An event only says where
to look: what happened there is found by the scan, and the order of events does not matter.
"""

import os
import time
from array import array
from collections.abc import Iterable

from takeback.store.snapshots.scan import OPEN_FOLDER
from takeback.store.snapshots.stat_cache import UNTRUSTED, Listing, names_in, stamp, trusted_stamp, unchanged
from takeback.store.system import inotify

_NO_WATCH = 0
_WRITER_GONE = inotify.CLOSED_AFTER_WRITING | inotify.DELETED | inotify.MOVED_FROM


class WatchedFolders:
    """The watched folders, with their listings.

    A round is `take_events`, a scan that tells this what it sees, and `settle`.
    """

    def __init__(self) -> None:
        self._inotify = inotify.Inotify()
        self.current: dict[bytes, Listing] = {}
        """Folders in which nothing has changed, at any depth."""
        self.earlier: dict[bytes, Listing] = {}
        """Folders that the next scan has to look into."""
        self.out_of_watches = False
        self.links_changed = False
        """A file with several names changed. Only the folder of the name that was used hears of it."""
        self._watches: dict[bytes, int] = {}
        self._paths: dict[int, set[bytes]] = {}
        self._entered: list[bytes] = []
        self._linked_files: dict[bytes, list[int]] = {}
        self._open_files: dict[bytes, int] = {}
        self._round_began = 0

    def close(self) -> None:
        self._inotify.close()

    def take_events(self) -> bool:
        """Apply the queued events, and return False if some were lost."""
        self._round_began = time.time_ns()
        self.links_changed = False
        complete = True
        for watch, kind, name in self._inotify.events():
            if kind & inotify.OVERFLOW:
                complete = False
            for folder in self._paths.get(watch, ()):
                path = folder + b"/" + name
                self.suspect(folder)
                self.suspect(path)
                if kind & inotify.MODIFIED:
                    self._open_files[path] = UNTRUSTED
                elif kind & _WRITER_GONE:
                    self._open_files.pop(path, None)
        self._check_open_files()
        return complete

    def suspect(self, folder: bytes) -> None:
        while listing := self.current.pop(folder, None):
            self.earlier[folder] = listing
            folder = folder.rpartition(b"/")[0]

    def check_root(self, root: bytes) -> None:
        """Check a root's own stamp.

        Nothing above a root is watched, so nothing reports that it was moved or replaced.
        """
        try:
            if root in self.current and stamp(os.lstat(root)) != self.current[root][0]:
                self.suspect(root)
        except OSError:
            self.suspect(root)

    def adopt(self, listings: dict[bytes, Listing]) -> None:
        """Watch the folders of an earlier snapshot, parents first, and check their stamps."""
        self.current.update(listings)
        for folder, listing in sorted(listings.items()):
            if not self._watch_and_compare(folder, listing):
                self.suspect(folder)

    def check_all(self) -> None:
        for folder in self.current.keys() - unchanged(self.current).keys():
            self.suspect(folder)

    def entering(self, folder: bytes, fd: int) -> None:
        if self._watch(folder, fd):
            # Another folder stands here now, so what was heard from below this path says nothing about it.
            for subfolder in _subfolders(folder, self.earlier.get(folder)):
                self.suspect(subfolder)

    def found(self, folder: bytes, files: list[os.stat_result]) -> None:
        before = self._linked_files.pop(folder, [])
        now = sorted(trusted_stamp(status, self._round_began) for status in files if status.st_nlink > 1)
        if now:
            self._linked_files[folder] = now
        self.links_changed |= now != before or UNTRUSTED in now

    def settle(self) -> None:
        """Forget the folders that the scan no longer reached."""
        for folder, listing in self.earlier.items():
            self._forget(_subfolders(folder, listing) - _subfolders(folder, self.current.get(folder)))
        self._forget(folder for folder in (*self.earlier, *self._entered) if folder not in self.current)
        self.earlier = {}
        self._entered = []

    def _watch(self, folder: bytes, fd: int) -> bool:
        """Watch a folder, and return whether it is new at this path."""
        try:
            watch = self._inotify.watch(fd)
        except OSError:
            watch = _NO_WATCH
            self.out_of_watches = True
        if self._watches.get(folder) == watch:
            return False
        self._unwatch(folder)
        self._watches[folder] = watch
        self._paths.setdefault(watch, set()).add(folder)
        self._entered.append(folder)
        return True

    def _watch_and_compare(self, folder: bytes, listing: Listing) -> bool:
        try:
            fd = os.open(folder, OPEN_FOLDER)
            try:
                self._watch(folder, fd)
                if stamp(os.fstat(fd)) != listing[0]:
                    return False
                files = [os.lstat(name, dir_fd=fd) for name in names_in(listing[1])]
            finally:
                os.close(fd)
        except OSError:
            return False
        self.found(folder, files)
        return array("q", map(stamp, files)).tobytes() == listing[2]

    def _check_open_files(self) -> None:
        """Check the stamps of files that are open for writing.

        Writing through a memory map causes no event until the file is closed.
        """
        for path, before in list(self._open_files.items()):
            try:
                self._open_files[path] = now = trusted_stamp(os.lstat(path), self._round_began)
            except OSError:
                del self._open_files[path]
                continue
            if now != before or now == UNTRUSTED:
                self.suspect(path.rpartition(b"/")[0])

    def _forget(self, folders: Iterable[bytes]) -> None:
        for folder in folders:
            self._unwatch(folder)
            self.links_changed |= bool(self._linked_files.pop(folder, None))
            self._forget(_subfolders(folder, self.current.pop(folder, None)))

    def _unwatch(self, folder: bytes) -> None:
        if (watch := self._watches.pop(folder, None)) is not None:
            self._paths[watch].remove(folder)
            if not self._paths[watch]:  # A folder that was just moved has two paths for a moment.
                del self._paths[watch]
                self._inotify.unwatch(watch)


def _subfolders(folder: bytes, listing: Listing | None) -> set[bytes]:
    return {folder + b"/" + name for name in names_in(listing[3])} if listing else set()
