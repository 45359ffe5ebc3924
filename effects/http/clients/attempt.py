"""Journaling one sending of a request, for a client of any library."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

import httpx

from takeback.contract.policy.http import READS
from takeback.effects.base.recorder import EffectRecorder, current
from takeback.effects.http.recording import Recording
from takeback.effects.http.send_protocol import NeverSent, NoReply, Send
from takeback.effects.http.templates import ClientDefaults, HttpReply

Read = Callable[[Send], HttpReply]
AsyncRead = Callable[[Send], Awaitable[HttpReply]]


def recorder_for(method: str) -> EffectRecorder | None:
    """The recorder of a request, or None if it is sent as it is: a read, or one that is no part of a run."""
    return None if method.upper() in READS else current()


def request_of(
    method: str, url: str, headers: list[tuple[bytes, bytes]], body: bytes | None, undo: object
) -> httpx.Request:
    """Describe another library's request. Its `body` is None for a stream."""
    is_multipart = httpx.Headers(headers).get("content-type", "").lower().startswith("multipart/")
    # A secret among the parts would not be recognised, so they are not looked at.
    stream = httpx.SyncByteStream() if body is None or is_multipart else httpx.ByteStream(body)
    return httpx.Request(method.upper(), url, headers=headers, stream=stream, extensions={"undo": undo})


def head_of(status: int, headers: list[tuple[bytes, bytes]]) -> httpx.Response:
    """Describe a reply, without its body."""
    return httpx.Response(status, headers=headers, stream=httpx.ByteStream(b""))


class Attempt:
    """Call `begin`, send the request, and then call `end` or `fail`.

    `read` sends the reads that go before and after the request, through the same client.
    """

    def __init__(
        self,
        recorder: EffectRecorder,
        request: httpx.Request,
        defaults: ClientDefaults,
        by_network: bool = True,
        may_retry: bool = False,
    ) -> None:
        self._sends = Recording(recorder, defaults, request).sends(by_network, may_retry)
        self._callers = Send(request)

    def begin(self, read: Read) -> None:
        """Journal the request. If this raises, it must not be sent."""
        self._advance(None, read)

    async def begin_async(self, read: AsyncRead) -> None:
        await self._advance_async(None, read)

    def read_ahead(self, head: httpx.Response) -> int:
        """The most of this reply's body that has to be read before the caller gets it."""
        return self._callers.limit_for(head)

    def end(self, reply: HttpReply, read: Read) -> None:
        self._advance(reply, read)

    async def end_async(self, reply: HttpReply, read: AsyncRead) -> None:
        await self._advance_async(reply, read)

    def fail(self, never_sent: bool) -> None:
        with suppress(NoReply):
            self._sends.throw(NeverSent() if never_sent else NoReply())

    def _advance(self, outcome: HttpReply | BaseException | None, read: Read) -> None:
        while send := self._next_read(outcome):
            try:
                outcome = read(send)
            except BaseException as error:
                outcome = _as_thrown(error)

    async def _advance_async(self, outcome: HttpReply | BaseException | None, read: AsyncRead) -> None:
        while send := self._next_read(outcome):
            try:
                outcome = await read(send)
            except BaseException as error:
                outcome = _as_thrown(error)

    def _next_read(self, outcome: HttpReply | BaseException | None) -> Send | None:
        """Pass an outcome to the recording. Returns None once that has ended, or waits for the caller's request."""
        try:
            if isinstance(outcome, BaseException):
                send = self._sends.throw(outcome)
            else:
                send = next(self._sends) if outcome is None else self._sends.send(outcome)
        except StopIteration:
            return None
        if send.own:
            return send
        self._callers = send
        return None


def _as_thrown(error: BaseException) -> BaseException:
    """A read's error is none of the caller's, unless it is a cancel or an interrupt."""
    return NoReply(type(error).__name__) if isinstance(error, Exception) else error
