"""The second half of a snapshot: read what the scan found changed, and build the trees."""

import gc
import os
import stat
import time
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from takeback.store.blobs import Blobs, digest_of
from takeback.store.contents import CHUNK, file_entry, open_for_reading, read_chunks
from takeback.store.scan import Folder, Scan, ScannedRoot, Unread, unprotected
from takeback.store.scope import Scope
from takeback.store.stat_cache import UNTRUSTED, Listing, StatCache, stamp, trusted_stamp, unchanged
from takeback.store.trees import FILE, FOLDER, UNPROTECTED, Entry, Snapshot, encode_tree

BATCH_FILES = 400
BATCH_BYTES = 4 << 20
READ_TRIES = 3
SQLITE_LOGS = (b"-wal", b"-journal")

Progress = Callable[[str, int, int | None], None]
"""Told a phase, how much of it is done, and of how much."""


def no_progress(phase: str, done: int, total: int | None) -> None:
    pass


@dataclass
class Capture:
    snapshot: Snapshot
    unprotected: dict[str, str] = field(default_factory=dict)
    """Paths, with the reason for each."""
    git_pointers: list[str] = field(default_factory=list)


@contextmanager
def collector_paused() -> Iterator[None]:
    """A snapshot makes objects by the hundred thousand and no cycles, so collecting would only rescan them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@collector_paused()
def capture(
    blobs: Blobs, scope: Scope, roots: list[str], check_limits: bool = False, progress: Progress = no_progress
) -> Capture:
    """Snapshot the roots. Everything that it refers to is durable when this returns."""
    scan = Scan(blobs, scope, check_limits, lambda files: progress("Scanning", files, None))
    caches = {root: StatCache(blobs, scope, root) for root in roots}
    scanned = [scan.root(root, cache.listings, unchanged(cache.listings)) for root, cache in caches.items()]
    result = complete(blobs, scan, scanned, progress)
    for root, _, listings in scanned:
        caches[root].save(listings)
    return result


def complete(blobs: Blobs, scan: Scan, scanned: list[ScannedRoot], progress: Progress) -> Capture:
    """Store what a scan found, and add the folders that it looked into to their root's listings."""
    _read_all(blobs, scan.unread, progress)
    _distrust_torn_databases(scan.unread)

    result = Capture(Snapshot(blobs, {}), git_pointers=[os.fsdecode(path) for path in scan.git_pointers])
    trees: list[bytes] = []
    for root, parent, listings in scanned:
        _build(parent, scan, listings, trees, result)
        del listings[parent.path], trees[-1]
        result.snapshot.roots[root] = next(iter(parent.entries.values()), None)
    blobs.put_many(trees)
    result.snapshot.save()
    blobs.commit()
    return result


def _build(folder: Folder, scan: Scan, listings: dict[bytes, Listing], trees: list[bytes], out: Capture) -> Entry:
    for name, changed in folder.changed.items():
        folder.entries[name] = _build(changed, scan, listings, trees, out)
    for name, entry in folder.entries.items():
        if entry.kind == UNPROTECTED:
            # Looked at again each time, so that it is named each time and protected as soon as it can be.
            out.unprotected[os.fsdecode(folder.path + b"/" + name)] = entry.ref.decode()
            folder.stamp = UNTRUSTED
            if name in folder.stamps:
                folder.stamps[name] = UNTRUSTED
    trees.append(encode_tree(folder.entries))
    digest = digest_of(trees[-1])
    stamps = array("q", folder.stamps.values()).tobytes()
    files, subfolders = b"/".join(folder.stamps), b"/".join(folder.subfolders)
    listings[folder.path] = (folder.stamp, files, stamps, subfolders, digest, scan.size_of(folder), folder.mode)
    return Entry(FOLDER, folder.mode, 0, digest)


def _read_all(blobs: Blobs, unread: list[Unread], progress: Progress) -> None:
    batches = list(_batches(unread))
    if len(batches) <= 1:
        _read_batch(blobs, unread)
        return
    from concurrent.futures import ThreadPoolExecutor

    total, done = sum(status.st_size for _, _, status in unread), 0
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
    """Small files that hold still are stored together; any other is read with more care."""
    small, contents = [], []
    for folder, name, status in batch:
        data = _read_small(folder.path + b"/" + name, status) if status.st_size <= CHUNK else None
        if data is None:
            _read_with_care(blobs, folder, name, status)
        else:
            small.append((folder, name, status))
            contents.append(data)
    for (folder, name, status), digest in zip(small, blobs.put_many(contents), strict=True):
        folder.entries[name] = Entry(FILE, stat.S_IMODE(status.st_mode), status.st_size, digest)
    return sum(status.st_size for _, _, status in batch)


def _read_small(path: bytes, status: os.stat_result) -> bytes | None:
    try:
        fd = open_for_reading(path)
        try:
            data = os.read(fd, status.st_size)
            return data if len(data) == status.st_size and stamp(os.fstat(fd)) == stamp(status) else None
        finally:
            os.close(fd)
    except OSError:
        return None


def _read_with_care(blobs: Blobs, folder: Folder, name: bytes, status: os.stat_result) -> None:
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
            read_at, status = time.time_ns(), os.fstat(fd)
            if not stat.S_ISREG(status.st_mode):
                break
            entry = file_entry(read_chunks(fd), stat.S_IMODE(status.st_mode), blobs.put)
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
    """A SQLite file and its log are a valid copy only if neither moved on while the other was read."""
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
