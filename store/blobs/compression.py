"""Zstandard compression of one buffer at a time. Safe for threads.

Two libraries can do it, and each reads what the other wrote. `zstandard` reads small blobs several times as fast, but
takes 24 MB, so only the extra `cli` brings it. A bare install uses Python's own module, or its backport.
"""

import sys
import threading
from functools import partial

LEVEL = 1

try:
    import zstandard
except ModuleNotFoundError:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    CorruptFrame: type[Exception] = zstd.ZstdError

    class _Codec(threading.local):
        def __init__(self) -> None:
            self.compress = partial(zstd.ZstdCompressor(LEVEL).compress, mode=zstd.ZstdCompressor.FLUSH_FRAME)
            self.decompress = zstd.decompress

else:
    CorruptFrame = zstandard.ZstdError

    class _Codec(threading.local):  # type: ignore[no-redef]
        def __init__(self) -> None:
            self.compress = zstandard.ZstdCompressor(level=LEVEL).compress
            self.decompress = zstandard.ZstdDecompressor().decompress


_codec = _Codec()


def compress(data: bytes | bytearray) -> bytes:
    frame: bytes = _codec.compress(data)
    return frame


def decompress(frame: bytes) -> bytes:
    data: bytes = _codec.decompress(frame)
    return data
