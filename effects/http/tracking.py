"""`http.track`: journaling the requests of a user's httpx client.

It is done in the transport, which sees each request of a redirect or an auth flow.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

import httpx

from takeback.contract.errors import TakebackError
from takeback.contract.policy.http import READS
from takeback.effects.base.recorder import current
from takeback.effects.http import httpx_internals
from takeback.effects.http.recording import Recording
from takeback.effects.http.send_protocol import Send, Sends
from takeback.effects.http.templates import HttpReply

Client = TypeVar("Client", bound=httpx.Client | httpx.AsyncClient)


def track(client: Client) -> Client:
    """Journal each request of this client that may change something. Returns the same client."""
    if not isinstance(client, httpx.Client | httpx.AsyncClient):
        kind = f"{type(client).__module__}.{type(client).__name__}"
        raise TakebackError("bad_argument", f"http.track takes an httpx.Client or an httpx.AsyncClient, not {kind}.")
    choose = httpx_internals.transport_chooser_of(client)
    if not isinstance(getattr(choose, "__self__", None), _Chooser):
        httpx_internals.set_transport_chooser(client, _Chooser(client, choose).transport_for)
    return client


class _Chooser:
    def __init__(self, client: httpx.Client | httpx.AsyncClient, choose: Callable[[httpx.URL], Any]) -> None:
        self._client, self._choose = client, choose

    def transport_for(self, url: httpx.URL) -> "_Transport":
        return _Transport(self._client, self._choose)


class _Transport(httpx.BaseTransport, httpx.AsyncBaseTransport):
    def __init__(self, client: httpx.Client | httpx.AsyncClient, choose: Callable[[httpx.URL], Any]) -> None:
        self._client, self._choose = client, choose

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        sends = self._sends(request)
        try:
            send = next(sends)
            while True:
                try:
                    reply = self._send(send)
                except BaseException as error:
                    send = sends.throw(error)
                else:
                    send = sends.send(reply)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        sends = self._sends(request)
        try:
            send = next(sends)
            while True:
                try:
                    reply = await self._send_async(send)
                except BaseException as error:
                    send = sends.throw(error)
                else:
                    send = sends.send(reply)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    def _sends(self, request: httpx.Request) -> Sends:
        if request.method in READS or (recorder := current()) is None:
            return (yield Send(request)).response
        inner = self._choose(request.url)
        in_process = isinstance(inner, httpx.ASGITransport | httpx.WSGITransport)
        by_network = not in_process and not httpx_internals.uses_unix_socket(inner)
        may_retry = type(inner) not in (httpx.HTTPTransport, httpx.AsyncHTTPTransport)
        return (yield from Recording(recorder, self._client, request).sends(by_network, may_retry))

    def _send(self, send: Send) -> HttpReply:
        response = self._choose(send.request.url).handle_request(send.request)
        if not send.read and not send.own:
            return HttpReply(response)
        response.stream = ahead = _ReadAhead(response, send.read)
        try:
            ahead.fill()
        finally:
            if send.own or not ahead.is_open:
                ahead.close()
        return HttpReply(response, ahead.body())

    async def _send_async(self, send: Send) -> HttpReply:
        response = await self._choose(send.request.url).handle_async_request(send.request)
        if not send.read and not send.own:
            return HttpReply(response)
        response.stream = ahead = _ReadAhead(response, send.read)
        try:
            await ahead.fill_async()
        finally:
            if send.own or not ahead.is_open:
                await ahead.aclose()
        return HttpReply(response, ahead.body())


class _ReadAhead(httpx.SyncByteStream, httpx.AsyncByteStream):
    """A reply's stream, whose start has been read. Its reader gets the same bytes, and the same error."""

    def __init__(self, response: httpx.Response, limit: int) -> None:
        self._stream: Any = response.stream
        self._rest: Any = None
        self._headers = response.headers
        self._start = bytearray()
        self._limit = 0 if "event-stream" in response.headers.get("content-type", "") else limit
        self._error: httpx.RequestError | None = None
        self.is_open = False
        """There is more to read."""

    def fill(self) -> None:
        self._rest = iter(self._stream)
        try:
            while len(self._start) < self._limit + bool(self._limit):
                self._start += next(self._rest)
            self.is_open = True
        except StopIteration:
            pass
        except httpx.RequestError as error:
            self._error = error

    async def fill_async(self) -> None:
        self._rest = aiter(self._stream)
        try:
            while len(self._start) < self._limit + bool(self._limit):
                self._start += await anext(self._rest)
            self.is_open = True
        except StopAsyncIteration:
            pass
        except httpx.RequestError as error:
            self._error = error

    def body(self) -> bytes | None:
        if not self.is_open and not self._error:
            with suppress(httpx.DecodingError):
                return httpx.Response(200, headers=self._headers, content=bytes(self._start)).content
        return None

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
