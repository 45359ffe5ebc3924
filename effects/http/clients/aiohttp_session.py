"""Tracking a session of aiohttp, in the innermost middleware of each request."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import aiohttp
import httpx
from aiohttp import ClientRequest, ClientResponse
from yarl import URL

from takeback.effects.http.clients import aiohttp_internals
from takeback.effects.http.clients.attempt import Attempt, head_of, recorder_for, request_of
from takeback.effects.http.redaction import as_bytes, as_text
from takeback.effects.http.send_protocol import Send
from takeback.effects.http.templates import ClientDefaults, HttpReply

_BESIDE_AN_OPEN_REPLY = 2.0
"""The limit on a read while the caller's reply holds a connection, which may be the pool's only one."""


def track(session: aiohttp.ClientSession) -> None:
    aiohttp_internals.check(session)
    if not isinstance(aiohttp_internals.replaced_sender_of(session), _Sender):
        aiohttp_internals.set_sender(session, _Sender(session))


class _Sender:
    """Sends each of a session's requests, and also takes httpx's `extensions`."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._replaced = aiohttp_internals.replaced_sender_of(session)

    async def __call__(self, *args: Any, extensions: Mapping[str, Any] | None = None, **options: Any) -> ClientResponse:
        session = self._session
        if (middlewares := options.get("middlewares")) is None:
            middlewares = aiohttp_internals.middlewares_of(session)
        if (is_decoded := options.get("auto_decompress")) is None:
            is_decoded = session.auto_decompress
        options["middlewares"] = (*middlewares, _Middleware((extensions or {}).get("undo"), is_decoded))
        # The class's method is looked up each time, because mocks and tracing patch it.
        return await (self._replaced or aiohttp_internals.sender_of_class(session))(*args, **options)


class _Middleware:
    def __init__(self, undo: object, is_decoded: bool) -> None:
        self._undo = undo
        self._is_decoded = is_decoded

    async def __call__(self, request: ClientRequest, handler: "aiohttp.ClientHandlerType") -> ClientResponse:
        if (recorder := recorder_for(request.method)) is None:
            return await handler(request)
        by_network = not isinstance(request.session.connector, aiohttp.UnixConnector | aiohttp.NamedPipeConnector)
        attempt = Attempt(recorder, await self._described(request), ClientDefaults(), by_network)
        await attempt.begin_async(partial(self._read, request, handler, None))
        # A request gets its response as it is written, and has one already if a middleware sends it again.
        earlier = request.response
        try:
            response = await handler(request)
        except BaseException:
            attempt.fail(never_sent=request.response is earlier)
            raise
        try:
            head = _head(response)
            reply = HttpReply(head, await self._body(response, attempt.read_ahead(head)))
            limit = None if response.closed else _BESIDE_AN_OPEN_REPLY
            await attempt.end_async(reply, partial(self._read, request, handler, limit))
        except BaseException:
            response.close()
            attempt.fail(never_sent=False)
            raise
        return response

    async def _described(self, request: ClientRequest) -> httpx.Request:
        headers = [(as_bytes(name), as_bytes(value)) for name, value in request.headers.items()]
        body: bytes | None = None
        if isinstance(request.body, bytes):
            body = request.body
        elif isinstance(request.body, aiohttp.BytesPayload):
            body = bytes(await request.body.as_bytes())
        return request_of(request.method, str(request.url), headers, body, self._undo)

    async def _read(
        self, beside: ClientRequest, handler: "aiohttp.ClientHandlerType", seconds: float | None, send: Send
    ) -> HttpReply:
        """Send a read past the session, which would add its headers and cookies whatever the host."""
        url = URL(str(send.request.url), encoded=True)
        request = ClientRequest(
            send.request.method,
            url,
            headers=[(name.decode(), as_text(value)) for name, value in send.request.headers.raw],
            skip_auto_headers=["Accept-Encoding"],
            loop=beside.loop,
            session=beside.session,
            ssl=beside.ssl,
            proxy=beside.proxy,
            proxy_auth=beside.proxy_auth,
            proxy_headers=beside.proxy_headers,
            server_hostname=beside.server_hostname if url.host == beside.url.host else None,
        )
        async with asyncio.timeout(seconds), await handler(request) as response:
            head = _head(response)
            return HttpReply(head, await self._body(response, send.limit_for(head)))

    async def _body(self, response: ClientResponse, limit: int) -> bytes | None:
        """A reply's body, unless it is cut short or over the limit. Its reader still gets all of it, or its error."""
        stream = response.content
        if not limit or stream.at_eof():
            return b"" if limit else None
        aiohttp_internals.check_stream(stream)
        start = bytearray()
        try:
            while len(start) <= limit and (chunk := await stream.readany()):
                start += chunk
        except Exception as error:
            stream.set_exception(error)
            return None
        if start:
            aiohttp_internals.unread(stream, bytes(start))
        if len(start) > limit:
            return None
        if self._is_decoded:
            return bytes(start)
        with suppress(httpx.DecodingError):
            return httpx.Response(200, headers=list(response.raw_headers), content=bytes(start)).content
        return None


def _head(response: ClientResponse) -> httpx.Response:
    return head_of(response.status, list(response.raw_headers))
