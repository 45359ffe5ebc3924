"""Zstandard compression of one buffer at a time. Safe for threads."""

import sys
import threading

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

LEVEL = 1
CorruptFrame = zstd.ZstdError


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.compressor = zstd.ZstdCompressor(LEVEL)


_per_thread = _PerThread()


def compress(data: bytes | bytearray) -> bytes:
    return _per_thread.compressor.compress(data, mode=zstd.ZstdCompressor.FLUSH_FRAME)


def decompress(frame: bytes) -> bytes:
    return zstd.decompress(frame)
