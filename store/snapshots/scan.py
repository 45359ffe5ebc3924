"""Find what has changed since the last snapshot, without reading any file. `capture` then stores it."""

import os
import stat
import time
from array import array
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from takeback.contract.errors import TakebackError
from takeback.contract.text import printable, size_text, some
from takeback.store.blobs.store import Blobs, Damaged
from takeback.store.snapshots.metadata import PLAIN, read_metadata
from takeback.store.snapshots.scope import SnapshotScope, is_live_database
from takeback.store.snapshots.stat_cache import UNTRUSTED, Listing, identity, names_in, stamp, trusted_stamp
from takeback.store.snapshots.trees import FIFO, FOLDER, IGNORED, LINK, SOCKET, UNPROTECTED, Entry, Tree, decode_tree
from takeback.store.system import mounts
from takeback.store.system.paths import is_within

DEEPEST = 200
OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


@dataclass(slots=True)
class Folder:
    """A folder whose tree has to be built anew."""

    path: bytes
    mode: int
    stamp: int
    metadata: bytes = PLAIN
    inode: int = 0
    entries: Tree = field(default_factory=dict)
    stamps: dict[bytes, int] = field(default_factory=dict)
    """Of everything in it but subfolders."""
    subfolders: list[bytes] = field(default_factory=list)
    changed: dict[bytes, "Folder"] = field(default_factory=dict)


Unread = tuple[Folder, bytes, os.stat_result]


class ScannedRoot(NamedTuple):
    root: str
    parent: Folder
    """With the root as the only thing in it."""
    listings: dict[bytes, Listing]


class ScanObserver(Protocol):
    def entering(self, folder: bytes, fd: int) -> None:
        """Called before anything about the folder is read."""

    def found(self, folder: bytes, files: list[os.stat_result]) -> None: ...


def unprotected(status: os.stat_result, why: str, fingerprint: int | None = None) -> Entry:
    mark = (stamp(status) if fingerprint is None else fingerprint) % 2**64
    links = status.st_nlink if stat.S_ISREG(status.st_mode) else 1
    return Entry(UNPROTECTED, stat.S_IMODE(status.st_mode), mark, why.encode(), PLAIN, identity(status), links)


def barrier(path: bytes, why: str) -> Entry:
    """Return the entry of a mount point that is not entered. Where the mount is gone, changes beneath it still show."""
    return Entry(UNPROTECTED, 0, _fingerprint(path) % 2**64 if why == mounts.GONE else 0, why.encode(), PLAIN)


def entry_without_contents(path: bytes, status: os.stat_result, scope: SnapshotScope) -> Entry | None:
    """Return the entry of anything but a folder, or None for a file, whose contents have to be read."""
    mode = status.st_mode
    if stat.S_ISREG(mode):
        limit = scope.settings.max_file_size
        return unprotected(status, f"it is larger than {size_text(limit)}") if status.st_size > limit else None
    if stat.S_ISLNK(mode):
        return Entry(LINK, 0, 0, os.readlink(path), read_metadata(path, status), status.st_ino, status.st_nlink)
    if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
        kind = FIFO if stat.S_ISFIFO(mode) else SOCKET
        return Entry(kind, stat.S_IMODE(mode), 0, b"", read_metadata(path, status), status.st_ino, status.st_nlink)
    return unprotected(status, "it is a device", status.st_rdev)


class Scan:
    def __init__(
        self,
        blobs: Blobs,
        scope: SnapshotScope,
        check_limits: bool,
        seen: Callable[[int], None],
        mounted: dict[str, str],
        observer: ScanObserver | None = None,
    ) -> None:
        self._blobs = blobs
        self._scope = scope
        self._check_limits = check_limits
        self._seen = seen
        self._observer = observer
        closed = mounts.barriers(scope.workspace, scope.mounts, mounted)
        self._barriers = {os.fsencode(point): why for point, why in closed.items()}
        self._started = time.time_ns()
        self._earlier: dict[bytes, Listing] = {}
        self._unchanged: dict[bytes, Listing] = {}
        self._sizes: dict[bytes, int] = {}
        self._files = self._bytes = 0
        self.unread: list[Unread] = []
        self.trees_read: dict[bytes, bytes] = {}
        self.git_pointers: list[bytes] = []
        """Files named `.git`, which say where a repository really is. Complete only with `check_limits`."""

    def root(self, root: str, earlier: dict[bytes, Listing], unchanged: dict[bytes, Listing]) -> ScannedRoot:
        """Scan one root.

        Folders in `unchanged` are taken as they are. Of the others, `earlier` tells which files need no reading.
        """
        self._earlier = earlier
        self._unchanged = unchanged
        path = os.fsencode(root)
        if self._check_limits:
            for folder, listing in self._unchanged.items():
                self._count(folder, names_in(listing[1]), listing[5])
        parent_path, _, name = path.rpartition(b"/")
        parent = Folder(parent_path, 0, UNTRUSTED)
        if path in self._barriers:
            parent.entries[name] = barrier(path, self._barriers[path])
            return ScannedRoot(root, parent, unchanged)
        try:
            status = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            return ScannedRoot(root, parent, unchanged)
        if stat.S_ISDIR(status.st_mode):
            self._add_subfolder(parent, name, self._visit(path, path, None, 0))
        else:
            self._add_file(parent, name, status)
        if self._check_limits and self._bytes > self._scope.settings.max_size:
            self._refuse()
        return ScannedRoot(root, parent, unchanged)

    def _visit(self, path: bytes, name: bytes, parent_fd: int | None, depth: int) -> Folder | Entry | None:
        if same := self._unchanged.get(path):
            return Entry(FOLDER, same[6], 0, same[4], same[7], same[8])
        if path in self._barriers:
            return barrier(path, self._barriers[path])
        try:
            fd = os.open(name, OPEN_FOLDER, dir_fd=parent_fd)
            try:
                if self._observer:
                    self._observer.entering(path, fd)
                status = os.fstat(fd)
                if depth > DEEPEST:
                    return unprotected(status, "it is nested too deep")
                return self._look_inside(path, fd, status, depth)
            finally:
                os.close(fd)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except PermissionError as error:
            return unprotected(os.lstat(name, dir_fd=parent_fd), f"it cannot be read: {error.strerror}")

    def _look_inside(self, path: bytes, fd: int, status: os.stat_result, depth: int) -> Folder | Entry:
        earlier = self._earlier.get(path)
        tree = self._earlier_tree(earlier)
        folder = Folder(path, stat.S_IMODE(status.st_mode), trusted_stamp(status, self._started), inode=status.st_ino)
        if earlier and earlier[0] == stamp(status):
            files = names_in(earlier[1])
            subfolders = names_in(earlier[3])
            folder.metadata = earlier[7]
            if self._scope.settings.ignore:
                folder.entries = {name: entry for name, entry in tree.items() if entry.kind == IGNORED}
        else:
            folder.metadata = read_metadata(fd, status)
            files, subfolders = self._list(folder, fd)
            if is_live_database(files):
                return unprotected(status, "it holds a running PostgreSQL server's data", _fingerprint(path))
        statuses = _statuses(files, fd)
        if self._observer:
            self._observer.found(path, statuses)
        self._count(path, files, sum(each.st_size for each in statuses))
        self._add_files(folder, files, statuses, earlier, tree)
        for name in subfolders:
            self._add_subfolder(folder, name, self._visit(path + b"/" + name, name, fd, depth + 1))
        return folder

    def _earlier_tree(self, earlier: Listing | None) -> Tree:
        if earlier and (earlier[1] or self._scope.settings.ignore):
            with suppress(Damaged):
                self.trees_read[earlier[4]] = encoded = self._blobs.get(earlier[4])
                return decode_tree(encoded, with_ignored=True)
        return {}

    def _list(self, folder: Folder, fd: int) -> tuple[list[bytes], list[bytes]]:
        files: list[bytes] = []
        subfolders: list[bytes] = []
        path = folder.path
        filtered = bool(self._scope.settings.ignore)
        with os.scandir(fd) as found:
            for item in found:
                name = os.fsencode(item.name)
                is_folder = item.is_dir(follow_symlinks=False)
                is_left_out = (is_folder or filtered) and self._scope.leaves_out(path + b"/" + name, is_folder)
                if not is_left_out:
                    (subfolders if is_folder else files).append(name)
                elif filtered and self._scope.ignores(path + b"/" + name, is_folder):
                    folder.entries[name] = Entry(IGNORED, inode=item.inode())
        return files, subfolders

    def _add_files(
        self, folder: Folder, files: list[bytes], statuses: list[os.stat_result], earlier: Listing | None, tree: Tree
    ) -> None:
        stamps: dict[bytes, int] = {}
        if earlier and tree:
            stamps = dict(zip(names_in(earlier[1]), array("q", earlier[2]), strict=True))
        for name, status in zip(files, statuses, strict=True):
            if name in stamps and stamps[name] == stamp(status):
                folder.entries[name], folder.stamps[name] = tree[name], stamps[name]
            else:
                self._add_file(folder, name, status)

    def _add_file(self, folder: Folder, name: bytes, status: os.stat_result) -> None:
        path = folder.path + b"/" + name
        try:
            if self._barriers and path in self._barriers:
                entry: Entry | None = barrier(path, self._barriers[path])
            else:
                entry = entry_without_contents(path, status, self._scope)
        except OSError as error:
            entry = unprotected(status, f"it cannot be read: {error.strerror}")
        folder.stamps[name] = trusted_stamp(status, self._started)
        if entry is None:
            self.unread.append((folder, name, status))
        else:
            folder.entries[name] = entry

    @staticmethod
    def _add_subfolder(folder: Folder, name: bytes, found: Folder | Entry | None) -> None:
        if found is None:
            folder.stamp = UNTRUSTED
            return
        folder.subfolders.append(name)
        if isinstance(found, Folder):
            folder.changed[name] = found
        else:
            folder.entries[name] = found

    def _count(self, path: bytes, files: list[bytes], size: int) -> None:
        if b".git" in files:
            self.git_pointers.append(path + b"/.git")
        self._files += len(files)
        self._bytes += size
        self._sizes[path] = size
        self._seen(self._files)
        if self._check_limits and self._is_over_limits:
            self._refuse()

    @property
    def _is_over_limits(self) -> bool:
        limits = self._scope.settings
        return self._files > limits.max_files or self._bytes > limits.max_size

    def size_of(self, folder: Folder) -> int:
        return self._sizes.get(folder.path, 0)

    def _refuse(self) -> None:
        limits = self._scope.settings
        if self._files > limits.max_files:
            excess = f"more than {limits.max_files:,} files (max_files)"
        else:
            excess = f"more than {size_text(limits.max_size)} (max_size)"
        largest = _largest_in(max(self._sizes, key=self._sizes.__getitem__))
        reason = (
            f"{self._scope.workspace} holds {excess}. The largest seen: {largest}. Narrow it with "
            "--workspace DIR, or list what needs no protection under `ignore` in takeback.toml."
        )
        raise TakebackError("workspace_too_large", printable(reason))


def mounts_in(root: str, scope: SnapshotScope, mounted: dict[str, str]) -> list[tuple[str, str | None, str | None]]:
    """List all about mounts that decides what a scan of this root finds."""
    points = sorted(point for point in {*mounted, *scope.mounts} if is_within(point, root))
    closed = mounts.barriers(scope.workspace, scope.mounts, mounted)
    return [(point, mounted.get(point), closed.get(point)) for point in points if point != root or point in closed]


def _statuses(names: list[bytes], fd: int) -> list[os.stat_result]:
    """Return the `lstat` of each name in a folder. Names that have just vanished are taken out of `names`."""
    lstat = os.lstat
    try:
        return [lstat(name, dir_fd=fd) for name in names]
    except FileNotFoundError:
        found = {}
        for name in names:
            with suppress(FileNotFoundError):
                found[name] = lstat(name, dir_fd=fd)
        names[:] = found
        return list(found.values())


def _fingerprint(path: bytes) -> int:
    """Sum up the stamps of the files in a tree. `os.walk` would overflow the stack in a deep one."""
    if os.path.isfile(path):
        return stamp(os.lstat(path))
    total = 0
    folders = [path]
    device = None
    with suppress(OSError):
        device = os.lstat(path).st_dev
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as found:
            for item in found:
                with suppress(OSError):
                    if item.is_dir(follow_symlinks=False):
                        folders += [item.path] if item.stat(follow_symlinks=False).st_dev == device else []
                    elif not item.is_dir():
                        total += stamp(item.stat(follow_symlinks=False))
    return total


def _largest_in(folder: bytes) -> str:
    with os.scandir(folder) as found:
        sizes = sorted(((item.stat(follow_symlinks=False).st_size, item.path) for item in found), reverse=True)
    return some(f"{os.fsdecode(path)} ({size_text(size)})" for size, path in sizes[:2])
