"""Content-addressed storage: blake3 names, zstd contents, appended to a few large packs."""

import json
import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from blake3 import blake3

from takeback.contract.errors import TakebackError
from takeback.store import disk_reserve
from takeback.store.blobs import pins
from takeback.store.blobs.compression import CorruptFrame, compress, decompress
from takeback.store.blobs.index import BlobIndex
from takeback.store.blobs.packs import Location, OpenPack
from takeback.store.home import Home


class Damaged(TakebackError):
    def __init__(self, digest: bytes, what: str) -> None:
        super().__init__("store_damaged", f"its stored copy is {what} (blob {digest.hex()[:12]})")
        self.what = what


def digest_of(data: bytes) -> bytes:
    return blake3(data).digest()


class Blobs:
    """Reads and writes blobs, and is safe for threads.

    What is put can be read at once, and is durable after `commit`.

    `gc` waits for each one that is open, unless `blocks_gc` is off, so keep one only for a piece of work.
    """

    def __init__(self, home: Home, blocks_gc: bool = True) -> None:
        self.home = home
        self._folder = home.store_folder("packs")
        disk_reserve.release_if_full(self._folder.parent)
        self._index = BlobIndex(self._folder, blocks_gc)
        self._lock = threading.Lock()
        self._readers: dict[str, int] = {}
        self._pending: dict[bytes, Location] = {}
        self._expected: dict[bytes, Location] = {}
        self._pack: OpenPack | None = None
        self._pins: dict[bytes, bool] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._pack:
            self._pack.close()
        for fd in self._readers.values():
            os.close(fd)
        self._index.close()

    def epoch(self) -> int:
        with self._lock:
            return self._index.epoch()

    def count_damaged(self) -> int:
        """Count the blobs that are already known to be damaged, without reading any."""
        self.epoch()
        with self._lock:
            return self._index.count_damaged()

    def expect(self, digests: Sequence[bytes]) -> None:
        """Look many up at once, ahead of reading or putting them one by one."""
        with self._lock:
            self._expected = self._index.known(digests)

    def get(self, digest: bytes) -> bytes:
        with self._lock:
            location = self._pending.get(digest) or self._expected.get(digest) or self._index.locate(digest)
        if location is None:
            raise Damaged(digest, "missing")
        return self.read_at(digest, location)

    def read_at(self, digest: bytes, location: Location) -> bytes:
        pack, offset, length = location
        try:
            with self._lock:
                if pack not in self._readers:
                    self._readers[pack] = os.open(self._folder / pack, os.O_RDONLY)
            frame = os.pread(self._readers[pack], length, offset)
            data = decompress(frame)
            if digest_of(data) == digest:
                return data
            what = "damaged"
        except FileNotFoundError:
            what = "missing"
        except (CorruptFrame, MemoryError, OverflowError):
            what = "damaged"
        with self._lock, suppress(OSError):
            self._expected.pop(digest, None)
            self._index.mark_damaged(digest, location)
        raise Damaged(digest, what)

    def put(self, data: bytes, verify: bool = False) -> bytes:
        """Store a blob, pin it for the home's owner, and return its digest."""
        digest = self.put_many([data], verify)[0]
        with self._lock:
            self._pins.setdefault(digest, False)
        return digest

    def put_unpinned(self, data: bytes, verify: bool = False) -> bytes:
        """Store a blob that a snapshot or a changeset is going to name."""
        return self.put_many([data], verify)[0]

    def put_compressed(self, frames: Mapping[bytes, bytes]) -> None:
        """Store blobs that are compressed already, by their digests, without pinning them."""
        known = self.stored(list(frames), trusted=True)
        if new := {digest: frame for digest, frame in frames.items() if digest not in known}:
            self._append(new)

    def put_many(self, contents: Sequence[bytes], verify: bool = False) -> list[bytes]:
        """Store blobs without pinning them.

        With `verify`, a copy that is already stored is read back, and stored anew if it is damaged.
        """
        digests = [digest_of(data) for data in contents]
        with self._lock:
            new = {d: data for d, data in zip(digests, contents, strict=True) if d not in self._pending}
            known = {digest: self._expected[digest] for digest in new if digest in self._expected}
            known |= self._index.known([digest for digest in new if digest not in known])
        for digest, location in known.items():
            with suppress(Damaged):
                if verify:
                    self.read_at(digest, location)
                del new[digest]
        if new:
            self._append({digest: compress(data) for digest, data in new.items()})
        return digests

    def put_json(self, value: object) -> str:
        """Store a value as JSON, and pin it, with all that it refers to, for the home's owner."""
        digest = self.put(json.dumps(value, separators=(",", ":")).encode(), verify=True)
        with self._lock:
            self._pins[digest] = True
        return digest.hex()

    def stored(self, digests: Sequence[bytes], trusted: bool = False) -> dict[bytes, Location]:
        """Locate those of these blobs that the index has.

        One that is damaged, or about to be dropped, is not `trusted`.
        """
        with self._lock:
            return self._index.known(digests, trusted)

    def get_json(self, ref: str) -> Any:
        return json.loads(self.get(bytes.fromhex(ref)))

    def commit(self) -> None:
        """Make what was put durable, and write its pins.

        Contents reach the disk before the index that points at them.
        """
        with self._lock:
            if self._pack and self._pending:
                self._pack.sync()
                self._index.add(self._pending)
                self._pending = {}
            if self.home.owner and self._pins:
                pins.add(self.home.owner, self._pins)
            self._pins = {}

    def _append(self, frames: dict[bytes, bytes]) -> None:
        with self._lock:
            self._pack = self._pack or OpenPack(self._folder, self._index.pack_sizes)
            self._pending |= self._pack.append({d: frame for d, frame in frames.items() if d not in self._pending})
