"""Store and read a file's bytes. A large one is a list of fixed chunks, so it streams and appends are cheap."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator

from takeback.store.blobs.store import Blobs, digest_of
from takeback.store.snapshots.metadata import read_metadata
from takeback.store.snapshots.trees import FILE, Entry
from takeback.store.system.inodes import generation_of

CHUNK = 1 << 20
DIGEST_SIZE = 32


def open_for_reading(path: str | bytes) -> int:
    # A link or a FIFO that has just taken the file's place must be neither followed nor waited for.
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)


def read_chunks(fd: int) -> Iterator[bytes]:
    """Yield an open file's chunks, up to the size that it has now, so that one that keeps growing still ends."""
    left = os.fstat(fd).st_size
    while left and (chunk := os.read(fd, min(left, CHUNK))):
        while len(chunk) < min(left, CHUNK) and (more := os.read(fd, min(left, CHUNK) - len(chunk))):
            chunk += more
        left -= len(chunk)
        yield chunk


def split(data: bytes) -> list[bytes]:
    return [data[start : start + CHUNK] for start in range(0, len(data), CHUNK)]


def file_entry(chunks: Iterable[bytes], mode: int, put: Callable[[bytes], bytes] = digest_of) -> Entry:
    """Return the entry for these contents. `put` stores a blob; by default they are only hashed."""
    size, digests = 0, []
    for chunk in chunks:
        size += len(chunk)
        digests.append(put(chunk))
    return Entry(FILE, mode, size, digests[0] if len(digests) == 1 else put(b"".join(digests)))


def whole_entry(fd: int, status: os.stat_result, put: Callable[[bytes], bytes]) -> Entry:
    """Return the entry of an open file, with its contents and all its metadata."""
    entry = file_entry(read_chunks(fd), stat.S_IMODE(status.st_mode), put)
    generation = generation_of(fd) if status.st_nlink > 1 else 0
    return Entry(*entry[:4], read_metadata(fd, status), status.st_ino, status.st_nlink, generation)


def read_entry(path: str, put: Callable[[bytes], bytes] = digest_of) -> Entry:
    fd = open_for_reading(path)
    try:
        return whole_entry(fd, os.fstat(fd), put)
    finally:
        os.close(fd)


def stored_chunks(blobs: Blobs, entry: Entry) -> Iterator[bytes]:
    if entry.size <= CHUNK:
        yield blobs.get(entry.ref) if entry.size else b""
        return
    digests = blobs.get(entry.ref)
    for start in range(0, len(digests), DIGEST_SIZE):
        yield blobs.get(digests[start : start + DIGEST_SIZE])


def stored_bytes(blobs: Blobs, entry: Entry) -> bytes:
    return b"".join(stored_chunks(blobs, entry))
