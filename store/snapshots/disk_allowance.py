"""Limit what a snapshot or a revert stores on a disk that is nearly full, so that it does not take the last of it."""

import os
from contextlib import suppress

from takeback.store.blobs.compression import compress
from takeback.store.blobs.store import Blobs, digest_of
from takeback.store.disk_reserve import NEARLY_FULL, free_space
from takeback.store.snapshots.chunks import open_for_reading, read_chunks

NO_ROOM = "the disk had no room for a copy of it"
BOOKKEEPING = 256
"""What a blob takes in its pack and in the index, besides its contents."""


class DiskAllowance:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        free = free_space(blobs.home.path)
        self.left = max(free // 2, free - NEARLY_FULL)

    def take(self, path: str | bytes, size: int) -> bool:
        """Reserve room for a file, and return whether there was enough.

        One that might not fit is read, since it may need far less.
        """
        cost = size + BOOKKEEPING
        if cost > self.left:
            cost = self._cost_of(path)
        if fits := cost <= self.left:
            self.left -= cost
        return fits

    def _cost_of(self, path: str | bytes) -> int:
        cost, seen = 0, set()
        with suppress(OSError):  # Whoever reads it next says why that fails.
            fd = open_for_reading(path)
            try:
                for chunk in read_chunks(fd):
                    if (digest := digest_of(chunk)) not in seen and not self._blobs.stored([digest], trusted=True):
                        cost += len(compress(chunk)) + BOOKKEEPING
                    seen.add(digest)
                    if cost > self.left:
                        break
            finally:
                os.close(fd)
        return cost
