"""Take a snapshot: read the files that the scan found changed, and build the trees."""

import gc
import os
import stat
import time
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from takeback.store import disk_reserve
from takeback.store.blobs.store import Blobs, digest_of
from takeback.store.snapshots import link_targets
from takeback.store.snapshots.chunks import CHUNK, open_for_reading, whole_entry
from takeback.store.snapshots.disk_allowance import BOOKKEEPING, NO_ROOM, DiskAllowance
from takeback.store.snapshots.metadata import read_metadata
from takeback.store.snapshots.scan import Folder, Scan, ScannedRoot, Unread, mounts_in, unprotected
from takeback.store.snapshots.scope import SnapshotScope
from takeback.store.snapshots.stat_cache import (
    UNTRUSTED,
    Listing,
    StatCache,
    is_large,
    names_in,
    stamp,
    trusted_stamp,
    unchanged,
)
from takeback.store.snapshots.trees import FILE, FOLDER, LINK, UNPROTECTED, Entry, Snapshot, encode_tree
from takeback.store.system import mounts
from takeback.store.system.inodes import generation_of

BATCH_FILES = 400
BATCH_BYTES = 4 << 20
READ_TRIES = 3
LONGEST_FRESH_NS = 250_000_000
SQLITE_LOGS = (b"-wal", b"-journal")

Progress = Callable[[str, int, int | None], None]
"""Told a phase, how much of it is done, and of how much."""


def no_progress(phase: str, done: int, total: int | None) -> None:
    pass


@dataclass
class CaptureResult:
    snapshot: Snapshot
    unprotected: dict[str, str] = field(default_factory=dict)
    """Paths, with the reason for each."""
    git_pointers: list[str] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)
    """For each of the snapshot's link targets, a link that leads to it."""
    fresh_until_ns: int = 0
    """Until then a large tree's snapshot can stand for a new one, which would take twice as long as has passed."""


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause Python's garbage collector.

    A snapshot makes objects by the hundred thousand and no cycles, so collecting would only rescan them.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@collector_paused()
def capture(
    blobs: Blobs,
    scope: SnapshotScope,
    roots: list[str],
    check_limits: bool = False,
    progress: Progress = no_progress,
    only_what_fits: bool = False,
    meanwhile: Callable[[], object] | None = None,
) -> CaptureResult:
    """Snapshot the roots. Everything that it refers to is durable when this returns.

    `only_what_fits` leaves unprotected what the disk has no room for. It is for changes that have already been made.
    `meanwhile` is called if other processes scan, for work that is due after the snapshot anyway.
    """
    mounted = mounts.mounted()
    scan = Scan(blobs, scope, check_limits, lambda files: progress("Scanning", files, None), mounted)
    caches = {root: StatCache(blobs, scope, root, mounts_in(root, scope, mounted)) for root in roots}
    began = time.time_ns()
    scanned = [scan.root(root, cache.listings, unchanged(cache.listings, meanwhile)) for root, cache in caches.items()]
    ended = time.time_ns()
    result = complete(blobs, scan, scanned, progress, only_what_fits)
    if check_limits and any(is_large(cache.listings) for cache in caches.values()):
        result.fresh_until_ns = ended + min((ended - began) // 2, LONGEST_FRESH_NS)
    for root, _, listings in scanned:
        caches[root].save(listings)
    if check_limits:
        disk_reserve.set_aside(blobs.home.path / "store")
    return result


def complete(
    blobs: Blobs, scan: Scan, scanned: list[ScannedRoot], progress: Progress, only_what_fits: bool
) -> CaptureResult:
    """Store what a scan found, and add the folders that it looked into to their root's listings."""
    _read_all(blobs, _that_fit(blobs, scan.unread) if only_what_fits else scan.unread, progress)
    _distrust_torn_databases(scan.unread)

    result = CaptureResult(Snapshot(blobs, {}), git_pointers=[os.fsdecode(path) for path in scan.git_pointers])
    trees: list[bytes] = []
    links: set[bytes] = set()
    for root, parent, listings in scanned:
        _build(parent, os.fsencode(root), scan, listings, trees, result)
        del listings[parent.path], trees[-1]
        result.snapshot.roots[root] = next(iter(parent.entries.values()), None)
        links.update(path + b"/" + name for path, each in listings.items() if each[9] for name in names_in(each[9]))
    result.snapshot.trees_at_hand = scan.trees_read | dict(zip(blobs.put_many(trees), trees, strict=True))
    if links:
        result.links = link_targets.find(links, [*result.snapshot.roots, str(blobs.home.path)])
        result.snapshot.link_targets = link_targets.look_at(blobs, result.links)
    result.snapshot.save()
    blobs.commit()
    return result


def _build(
    folder: Folder, root: bytes, scan: Scan, listings: dict[bytes, Listing], trees: list[bytes], out: CaptureResult
) -> Entry:
    for name, changed in folder.changed.items():
        folder.entries[name] = _build(changed, root, scan, listings, trees, out)
    outward = []
    for name, entry in folder.entries.items():
        if (kind := entry.kind) == UNPROTECTED:
            # Looked at again each time, so that it is named each time and protected as soon as it can be.
            out.unprotected[os.fsdecode(folder.path + b"/" + name)] = entry.ref.decode()
            folder.stamp = UNTRUSTED
            if name in folder.stamps:
                folder.stamps[name] = UNTRUSTED
        elif kind == LINK and link_targets.leads_out(folder.path, entry.ref, root):
            outward.append(name)
    trees.append(encode_tree(folder.entries))
    digest = digest_of(trees[-1])
    stamps = array("q", folder.stamps.values()).tobytes()
    files = b"/".join(folder.stamps)
    subfolders = b"/".join(folder.subfolders)
    itself = (folder.mode, folder.metadata, folder.inode)
    size = scan.size_of(folder)
    listings[folder.path] = (folder.stamp, files, stamps, subfolders, digest, size, *itself, b"/".join(outward))
    return Entry(FOLDER, folder.mode, 0, digest, folder.metadata, folder.inode)


def _that_fit(blobs: Blobs, unread: list[Unread]) -> list[Unread]:
    """Choose the files that the disk has room for, the smallest first. The others become unprotected."""
    allowance = DiskAllowance(blobs)
    if sum(status.st_size + BOOKKEEPING for _, _, status in unread) <= allowance.left:
        return unread
    fitting = []
    for folder, name, status in sorted(unread, key=lambda item: item[2].st_size):
        if allowance.take(folder.path + b"/" + name, status.st_size):
            fitting.append((folder, name, status))
        else:
            folder.entries[name] = unprotected(status, NO_ROOM)
    return fitting


def _read_all(blobs: Blobs, unread: list[Unread], progress: Progress) -> None:
    batches = list(_batches(unread))
    if len(batches) <= 1:
        _read_batch(blobs, unread)
        return
    from concurrent.futures import ThreadPoolExecutor

    total = sum(status.st_size for _, _, status in unread)
    done = 0
    pool = ThreadPoolExecutor(min(4, os.cpu_count() or 1))
    try:
        for size in pool.map(lambda batch: _read_batch(blobs, batch), batches):
            done += size
            progress("Storing", done, total)
    finally:
        pool.shutdown(cancel_futures=True)


def _batches(unread: list[Unread]) -> Iterator[list[Unread]]:
    batch, size = [], 0
    for item in unread:
        batch.append(item)
        size += item[2].st_size
        if len(batch) >= BATCH_FILES or size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _read_batch(blobs: Blobs, batch: list[Unread]) -> int:
    """Store a batch of files, and return their size.

    Small files that hold still are stored together, and any other by itself.
    """
    small, contents = [], []
    for folder, name, status in batch:
        read = _read_small(folder.path + b"/" + name, status) if status.st_size <= CHUNK else None
        if read is None:
            _read_with_retries(blobs, folder, name, status)
        else:
            small.append((folder, name, status, read))
            contents.append(read[0])
    make = tuple.__new__
    mode_of = stat.S_IMODE
    for (folder, name, status, (data, metadata, generation)), ref in zip(small, blobs.put_many(contents), strict=True):
        fields = (FILE, mode_of(status.st_mode), len(data), ref, metadata, status.st_ino, status.st_nlink, generation)
        folder.entries[name] = make(Entry, fields)
    return sum(status.st_size for _, _, status in batch)


def _read_small(path: bytes, status: os.stat_result) -> tuple[bytes, bytes, int] | None:
    """Return a small file's contents, metadata and inode generation, unless it changed or cannot be read."""
    try:
        fd = open_for_reading(path)
        try:
            data = os.read(fd, status.st_size)
            read = data, read_metadata(fd, status), generation_of(fd) if status.st_nlink > 1 else 0
            return read if len(data) == status.st_size and stamp(os.fstat(fd)) == stamp(status) else None
        finally:
            os.close(fd)
    except OSError:
        return None


def _read_with_retries(blobs: Blobs, folder: Folder, name: bytes, status: os.stat_result) -> None:
    path = folder.path + b"/" + name
    why = "it kept changing while it was read"
    for _ in range(READ_TRIES):
        try:
            fd = open_for_reading(path)
        except FileNotFoundError:
            del folder.stamps[name]
            folder.stamp = UNTRUSTED
            return
        except OSError as error:
            why = f"it cannot be read: {error.strerror}"
            break
        try:
            read_at = time.time_ns()
            status = os.fstat(fd)
            if not stat.S_ISREG(status.st_mode):
                break
            entry = whole_entry(fd, status, blobs.put)
            if stamp(os.fstat(fd)) == stamp(status):
                folder.entries[name], folder.stamps[name] = entry, trusted_stamp(status, read_at)
                return
        except OSError as error:
            if error.filename:  # The store's errors name their file. This file's own do not.
                raise
            why = f"it cannot be read: {error.strerror}"
        finally:
            os.close(fd)
    folder.entries[name] = unprotected(status, why)


def _distrust_torn_databases(unread: list[Unread]) -> None:
    """Mark SQLite files that were being written as unprotected.

    A SQLite file and its log are a valid copy only if neither moved on while the other was read.
    """
    with_logs = {folder.path for folder, name, _ in unread if name.endswith(SQLITE_LOGS)}
    scanned = {(folder.path, name): (folder, status) for folder, name, status in unread if folder.path in with_logs}
    for (path, name), (folder, _) in scanned.items():
        database = name.rpartition(b"-")[0]
        if not name.endswith(SQLITE_LOGS) or database not in folder.entries:
            continue
        unit = {member: scanned[path, member][1] for member in (name, database) if (path, member) in scanned}
        if any(_stamp_now(path + b"/" + member) != stamp(status) for member, status in unit.items()):
            for member, status in unit.items():
                folder.entries[member] = unprotected(status, "its database was being written")
                folder.stamps[member] = UNTRUSTED


def _stamp_now(path: bytes) -> int:
    try:
        return stamp(os.lstat(path))
    except OSError:
        return UNTRUSTED
