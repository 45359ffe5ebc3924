"""Read and append to packs, the files that hold blobs.

Each blob has a header, so a pack can be read without the index.
"""

import mmap
import os
import secrets
import struct
from collections.abc import Callable, Container, Iterator, Mapping
from pathlib import Path

from takeback.store.system.atomic_files import naming, open_private, sync_file, sync_folder, write_all
from takeback.store.system.file_locks import try_lock

FULL_PACK = 512 << 20
RECORD_HEADER = struct.Struct("<32sI")
"""Before each blob in a pack: its digest and its compressed length."""
_FRAME_START = b"\x28\xb5\x2f\xfd"

Location = tuple[str, int, int]
"""Where a blob lies: its pack, offset and length."""


class OpenPack:
    """A pack that this writer alone appends to. Whatever lies past its committed size is dropped."""

    def __init__(self, folder: Path, sizes: Callable[[], Mapping[str, int]], avoid: Container[str] = ()) -> None:
        self._folder = folder
        for pack in self._folder.glob("*.pack"):
            if pack.name not in avoid and self._try_open(pack.name, sizes):
                return
        while not self._try_open(f"{secrets.token_hex(4)}.pack", sizes):
            pass
        sync_folder(self._folder)

    def _try_open(self, name: str, sizes: Callable[[], Mapping[str, int]]) -> bool:
        fd = open_private(self._folder / name, os.O_WRONLY | os.O_APPEND)
        if try_lock(fd):
            committed = sizes().get(name, 0)
            if committed < FULL_PACK and committed <= os.fstat(fd).st_size:
                os.ftruncate(fd, committed)
                self.name = name
                self.size = committed
                self._fd = fd
                self._synced = committed
                return True
        os.close(fd)
        return False

    def append(self, frames: Mapping[bytes, bytes]) -> dict[bytes, Location]:
        offset = self.size
        parts = []
        locations = {}
        for digest, frame in frames.items():
            parts += [RECORD_HEADER.pack(digest, len(frame)), frame]
            locations[digest] = (self.name, offset + RECORD_HEADER.size, len(frame))
            offset += RECORD_HEADER.size + len(frame)
        try:
            with naming(self._folder / self.name):
                write_all(self._fd, b"".join(parts))
        except OSError:
            os.ftruncate(self._fd, self.size)
            raise
        self.size = offset
        return locations

    def sync(self) -> None:
        with naming(self._folder / self.name):
            sync_file(self._fd)
        self._synced = self.size

    def close(self) -> None:
        if self.size > self._synced:
            os.ftruncate(self._fd, self._synced)
        os.close(self._fd)


def records(pack: Path, size: int) -> Iterator[tuple[bytes, Location]]:
    """Yield the digest and location of each blob in a pack's first `size` bytes.

    A damaged header hides only its own record.
    """
    if size <= RECORD_HEADER.size:
        return
    with pack.open("rb") as file, mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) as data:

        def is_frame(offset: int) -> bool:
            return data[offset : offset + len(_FRAME_START)] == _FRAME_START

        offset = RECORD_HEADER.size
        while 0 < offset < size:
            digest, length = RECORD_HEADER.unpack_from(data, offset - RECORD_HEADER.size)
            following = offset + length + RECORD_HEADER.size
            if is_whole := length and offset + length <= size and is_frame(offset):
                yield digest, (pack.name, offset, length)
            has_true_length = is_whole and (offset + length == size or is_frame(following))
            offset = following if has_true_length else data.find(_FRAME_START, offset + 1)
