"""Cache what each folder looked like at the last snapshot, so that the next one reads only what changed."""

import marshal
import os
import sys
from array import array
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from pathlib import Path

from takeback.store.blobs.index import SWEEP_BITS
from takeback.store.blobs.store import Blobs, digest_of
from takeback.store.home import Home
from takeback.store.snapshots.chunks import DIGEST_SIZE
from takeback.store.snapshots.metadata import OWN_GROUP
from takeback.store.snapshots.scope import SnapshotScope
from takeback.store.system.atomic_files import write_file
from takeback.store.system.forked_work import map_shares

UNTRUSTED = 0
LARGE = 10_000
"""In files and folders."""
_LAYOUT = 3
_SHARES = 128
_STAMP_SIZE = 8

Listing = tuple[int, bytes, bytes, bytes, bytes, int, int, bytes, int, bytes]
"""A folder's stamp, its files' names, their stamps, its subfolders' names, its tree, its files' bytes, its mode,
its metadata, its inode, and the names of its symbolic links that lead out of the root.

A plain tuple, with names joined by slashes, because tens of thousands are loaded for each snapshot.
"""

# No program can set ctime, so an edit that keeps size and mtime still shows.
_stamp_fields = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino")


def stamp(stat: os.stat_result) -> int:
    return hash(_stamp_fields(stat))


def identity(stat: os.stat_result) -> int:
    """Return a fingerprint of a file that, unlike its stamp, stays when it is renamed or gets another name."""
    return hash(_stamp_fields(stat)[1:]) % 2**64


def trusted_stamp(stat: os.stat_result, read_at: int) -> int:
    """Return a file's stamp, or `UNTRUSTED` if it has changed too recently.

    A change within one tick of the file system's clock after `stat` would not alter the stamp.
    """
    coarse_clock = stat.st_ctime_ns % 10**7 == 0
    tick = 2 * 10**9 if coarse_clock else 2 * 10**7
    return stamp(stat) if stat.st_ctime_ns < read_at - tick else UNTRUSTED


def names_in(joined: bytes) -> list[bytes]:
    return joined.split(b"/") if joined else []


def is_large(listings: dict[bytes, Listing]) -> bool:
    """Whether checking these folders takes long enough to be worth sharing among processes, or doing only once."""
    return len(listings) + sum(len(listing[2]) for listing in listings.values()) // _STAMP_SIZE >= LARGE


def unchanged(listings: dict[bytes, Listing], meanwhile: Callable[[], object] | None = None) -> dict[bytes, Listing]:
    """Return the folders in which nothing has changed, at any depth.

    While other processes check a large tree, this one may do something else, `meanwhile`.
    """
    folders = list(listings.items())
    if is_large(listings):
        size = len(folders) // _SHARES + 1
        shares = [folders[start : start + size] for start in range(0, len(folders), size)]
        changed = [path for found in map_shares(_changed, shares, meanwhile) for path in found]
    else:
        changed = _changed(folders)
    same = dict(listings)
    for path in changed:
        while same.pop(path, None):
            path = path.rpartition(b"/")[0]
    return same


def _changed(folders: list[tuple[bytes, Listing]]) -> list[bytes]:
    """List the folders whose own stamp, or a file's, differs. This loop is most of a checkpoint's time."""
    lstat = os.lstat
    fields = _stamp_fields
    changed = []
    for path, listing in folders:
        try:
            if hash(fields(lstat(path))) == listing[0]:
                if not listing[1]:
                    continue
                fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
                try:
                    stamps = array("q", [hash(fields(lstat(name, dir_fd=fd))) for name in listing[1].split(b"/")])
                finally:
                    os.close(fd)
                if stamps.tobytes() == listing[2]:
                    continue
        except OSError:
            pass
        changed.append(path)
    return changed


def cache_file(home: Home, root: str) -> Path:
    return home.store_folder("cache") / digest_of(os.fsencode(root)).hex()[:32]


class StatCache:
    """One root's cached listings.

    They are ignored if they are lost or damaged, or if the store may have lost what they name.
    """

    def __init__(self, blobs: Blobs, scope: SnapshotScope, root: str, mounts: object = None) -> None:
        """Load the cache. No stamp shows that something was mounted, so it holds only while `mounts` stays the same."""
        self._file = cache_file(blobs.home, root)
        self._epoch = blobs.epoch()
        covered = scope, scope.git_parts_in(root), mounts, OWN_GROUP
        self._valid_for = repr((_LAYOUT, sys.version, self._epoch >> SWEEP_BITS, covered)).encode()
        self.listings: dict[bytes, Listing] = {}
        self._saved_in = self._epoch
        with suppress(FileNotFoundError):
            data = self._file.read_bytes()
            if data[:DIGEST_SIZE] == digest_of(self._valid_for + data[DIGEST_SIZE:]):
                self._saved_in, self.listings = marshal.loads(data[DIGEST_SIZE:])
        if self._saved_in != self._epoch:  # There has been a sweep, which spares all below a tree that it spares.
            trees = list({listing[4] for listing in self.listings.values()})
            if len(blobs.stored(trees, trusted=True)) < len(trees):
                self.listings = {}

    def save(self, listings: dict[bytes, Listing]) -> None:
        if listings != self.listings or self._saved_in != self._epoch:
            data = marshal.dumps((self._epoch, listings), 2)
            with suppress(OSError):
                write_file(self._file, digest_of(self._valid_for + data) + data, durable=False)
