"""Every use of aiohttp's private names.

It has no public way to add a middleware to a session that exists, and a request's own middlewares replace the
session's. Its way to put back what was read of a stream is deprecated.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import aiohttp

from takeback.contract.library_checks import Library

AIOHTTP = Library("aiohttp", aiohttp.__version__, ">=3.13,<3.15")

SendRequest = Callable[..., Awaitable[aiohttp.ClientResponse]]


def check(session: aiohttp.ClientSession) -> None:
    AIOHTTP.require(session, "_request", "_middlewares")


def replaced_sender_of(session: aiohttp.ClientSession) -> SendRequest | None:
    """What stands on this one session for the method that all of its requests go through."""
    return vars(session).get("_request")


def sender_of_class(session: aiohttp.ClientSession) -> SendRequest:
    return type(session)._request.__get__(session)  # type: ignore[no-any-return]


def set_sender(session: aiohttp.ClientSession, send: SendRequest) -> None:
    vars(session)["_request"] = send  # In debug mode, a session warns of a plain assignment.


def middlewares_of(session: aiohttp.ClientSession) -> Sequence[Any]:
    return session._middlewares or ()


def check_stream(stream: aiohttp.StreamReader) -> None:
    AIOHTTP.require(stream, "_buffer", "_size", "_cursor")


def unread(stream: aiohttp.StreamReader, data: bytes) -> None:
    """Put back what `readany` has returned."""
    stream._buffer.appendleft(data)
    stream._size += len(data)
    stream._cursor -= len(data)
