"""Reading the start of a urllib3 reply before its reader does, who then gets the same bytes, and the same error."""

import io
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from urllib3 import HTTPResponse
from urllib3.exceptions import HTTPError

_CHUNK = 65_536


def read_ahead(raw: HTTPResponse, limit: int) -> tuple[HTTPResponse, bytes | None]:
    """Return the reply to use from now on, and its decoded body, unless that is cut short or over the limit."""
    rest = raw.stream(_CHUNK, decode_content=False)
    start = bytearray()
    failure = body = None
    try:
        while len(start) <= limit:
            start += next(rest)
    except StopIteration:
        with suppress(HTTPError):
            body = _Reread(raw, iter([bytes(start)])).read(limit + 1, decode_content=True)
    except HTTPError as error:
        failure = error

    def chunks() -> Iterator[bytes]:
        yield bytes(start)
        if failure:
            raise failure
        yield from rest

    return _Reread(raw, chunks()), body if body is not None and len(body) <= limit else None


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._left = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._left = self._left or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._left))
        buffer[:size], self._left = self._left[:size], self._left[size:]
        return size


class _Reread(HTTPResponse):
    def __init__(self, raw: HTTPResponse, chunks: Iterator[bytes]) -> None:
        super().__init__(
            io.BufferedReader(_Chunks(chunks)),
            raw.headers,
            raw.status,
            raw.version,
            reason=raw.reason,
            preload_content=False,
            decode_content=raw.decode_content,
            retries=raw.retries,
            enforce_content_length=False,
            request_url=raw.url,
        )
        self._raw = raw

    def release_conn(self) -> None:
        self._raw.release_conn()

    def close(self) -> None:
        self._raw.close()
        super().close()
