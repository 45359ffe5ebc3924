"""Tracking a client of httpx or httpx2, in its transport. The two have the same classes, each under its own name."""

from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from functools import cache, partial
from types import ModuleType
from typing import Any

import httpx

from takeback.effects.http.clients import httpx_internals
from takeback.effects.http.clients.attempt import Attempt, head_of, recorder_for, request_of
from takeback.effects.http.send_protocol import Send
from takeback.effects.http.templates import ClientDefaults, HttpReply


def track(library: ModuleType, client: Any) -> None:
    choose = httpx_internals.transport_chooser_of(library, client)
    if not isinstance(getattr(choose, "__self__", None), _Transport):
        httpx_internals.set_transport_chooser(client, _Transport(library, client, choose).choose)


class _Transport:
    """Stands before all of a client's transports."""

    def __init__(self, library: ModuleType, client: Any, choose: httpx_internals.TransportChooser) -> None:
        self._library, self._client, self._choose = library, client, choose

    def choose(self, url: object) -> "_Transport":
        return self

    def handle_request(self, request: Any) -> Any:
        inner = self._choose(request.url)
        if (attempt := self._attempt(request, inner)) is None:
            return inner.handle_request(request)
        read = partial(self._read, request)
        attempt.begin(read)
        try:
            response = inner.handle_request(request)
            ahead = self._ahead(response)
            ahead.fill(attempt.read_ahead(ahead.head))
        except BaseException as error:
            attempt.fail(self._was_never_sent(error))
            raise
        attempt.end(ahead.reply(), read)
        return response

    async def handle_async_request(self, request: Any) -> Any:
        inner = self._choose(request.url)
        if (attempt := self._attempt(request, inner)) is None:
            return await inner.handle_async_request(request)
        read = partial(self._read_async, request)
        await attempt.begin_async(read)
        try:
            response = await inner.handle_async_request(request)
            ahead = self._ahead(response)
            await ahead.fill_async(attempt.read_ahead(ahead.head))
        except BaseException as error:
            attempt.fail(self._was_never_sent(error))
            raise
        await attempt.end_async(ahead.reply(), read)
        return response

    def _attempt(self, request: Any, inner: object) -> Attempt | None:
        if (recorder := recorder_for(request.method)) is None:
            return None
        library = self._library
        body = b"".join(request.stream) if isinstance(request.stream, library.ByteStream) else None
        in_process = isinstance(inner, library.ASGITransport | library.WSGITransport)
        return Attempt(
            recorder,
            request_of(request.method, str(request.url), request.headers.raw, body, request.extensions.get("undo")),
            ClientDefaults(httpx.URL(str(self._client.base_url)), self._client.params),
            by_network=not in_process and not httpx_internals.uses_unix_socket(library, inner),
            may_retry=type(inner) not in (library.HTTPTransport, library.AsyncHTTPTransport),
        )

    def _read(self, beside: Any, send: Send) -> HttpReply:
        request = self._own(beside, send.request)
        ahead = self._ahead(self._choose(request.url).handle_request(request))
        try:
            ahead.fill(send.limit_for(ahead.head))
        finally:
            ahead.close()
        return ahead.reply()

    async def _read_async(self, beside: Any, send: Send) -> HttpReply:
        request = self._own(beside, send.request)
        ahead = self._ahead(await self._choose(request.url).handle_async_request(request))
        try:
            await ahead.fill_async(send.limit_for(ahead.head))
        finally:
            await ahead.aclose()
        return ahead.reply()

    def _own(self, beside: Any, read: httpx.Request) -> Any:
        """A read, with the settings of the request that it goes with."""
        settings = beside.extensions if read.url.host == beside.url.host else {}
        extensions = {name: value for name, value in settings.items() if name not in ("undo", "target")}
        # That request's reply may still hold the pool's only connection.
        extensions["timeout"] = {**beside.extensions.get("timeout", {}), "pool": 1.0}
        return self._library.Request(read.method, str(read.url), headers=read.headers.raw, extensions=extensions)

    def _ahead(self, response: Any) -> "_ReadAhead":
        response.stream = ahead = _read_ahead_class(self._library)(self._library, response)
        return ahead

    def _was_never_sent(self, error: BaseException) -> bool:
        library = self._library
        if isinstance(error, library.LocalProtocolError):  # The head of a request is checked before any of it is sent.
            return str(error).startswith("Illegal ")
        before_sending = ("ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError", "UnsupportedProtocol")
        return isinstance(error, tuple(getattr(library, name) for name in before_sending))


class _ReadAhead:
    """A reply's stream, whose start may have been read. Its reader gets the same bytes, and the same error."""

    def __init__(self, library: ModuleType, response: Any) -> None:
        self.head = head_of(response.status_code, response.headers.raw)
        self._library = library
        self._stream: Any = response.stream
        self._rest: Any = None
        self._start = bytearray()
        self._error: Exception | None = None
        self._is_whole = False

    def fill(self, limit: int) -> None:
        self._rest = iter(self._stream)
        try:
            while limit and len(self._start) <= limit:
                self._start += next(self._rest)
        except BaseException as end:
            self.close()
            self._note(end)

    async def fill_async(self, limit: int) -> None:
        self._rest = aiter(self._stream)
        try:
            while limit and len(self._start) <= limit:
                self._start += await anext(self._rest)
        except BaseException as end:
            await self.aclose()
            self._note(end)

    def _note(self, end: BaseException) -> None:
        if isinstance(end, StopIteration | StopAsyncIteration):
            self._is_whole = True
        elif isinstance(end, self._library.RequestError):
            self._error = end
        else:
            raise end

    def reply(self) -> HttpReply:
        if self._is_whole:
            with suppress(self._library.DecodingError):
                decoded = self._library.Response(200, headers=self.head.headers.raw, content=bytes(self._start))
                return HttpReply(self.head, decoded.content)
        return HttpReply(self.head)

    def __iter__(self) -> Iterator[bytes]:
        yield bytes(self._start)
        if self._error:
            raise self._error
        yield from self._rest

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield bytes(self._start)
        if self._error:
            raise self._error
        async for chunk in self._rest:
            yield chunk

    def close(self) -> None:
        self._stream.close()

    async def aclose(self) -> None:
        await self._stream.aclose()


@cache
def _read_ahead_class(library: ModuleType) -> type[_ReadAhead]:
    """Each library takes only streams of its own classes."""
    return type("ReadAhead", (_ReadAhead, library.SyncByteStream, library.AsyncByteStream), {})
