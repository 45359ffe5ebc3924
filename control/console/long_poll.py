"""Long polls. Requests that wait for the same thing share one read of it."""

import asyncio
import hmac
import json
import os
import time
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress

from takeback.contract.json_type import Json

LONGEST_WAIT = 25.0
_PAUSE = 0.12
_LONGEST_PAUSE = 3.0
_STAMP_KEY = os.urandom(16)
"""A stamp covers what is redacted afterwards. With a plain hash, a viewer could test guesses against it."""

Read = Callable[[], Awaitable[Json]]


class LongPolls:
    def __init__(self) -> None:
        self._next_reads: dict[Hashable, asyncio.Task[Json]] = {}
        self._durations: dict[Hashable, float] = {}
        self.stopping = False

    async def once_changed(
        self, subject: Hashable, read: Read, stamp: str | None, has_left: Callable[[], Awaitable[bool]]
    ) -> Json:
        """Return what `read` gives, with a `stamp`, as soon as that differs from the given one.

        The wait also ends if the client `has_left`.
        """
        deadline = time.monotonic() + LONGEST_WAIT

        async def may_wait() -> bool:
            return time.monotonic() < deadline and not self.stopping and not await has_left()

        seen = _stamped(await read())
        while seen["stamp"] == stamp and await may_wait():
            if subject not in self._next_reads:
                task = self._next_reads[subject] = asyncio.create_task(self._read_later(subject, read))
                task.add_done_callback(_forget_error)
            seen = await asyncio.shield(self._next_reads[subject])
        self._durations.pop(subject, None)
        return seen

    async def _read_later(self, subject: Hashable, read: Read) -> Json:
        try:
            # What is slow to read is read less often, so that watching takes a third of the time at most.
            await asyncio.sleep(min(max(_PAUSE, 2 * self._durations.get(subject, 0)), _LONGEST_PAUSE))
            started = time.monotonic()
            seen = _stamped(await read())
            self._durations[subject] = time.monotonic() - started
            return seen
        finally:
            del self._next_reads[subject]


def _stamped(seen: Json) -> Json:
    return {**seen, "stamp": hmac.digest(_STAMP_KEY, json.dumps(seen).encode(), "sha256").hex()[:16]}


def _forget_error(task: "asyncio.Task[Json]") -> None:
    with suppress(asyncio.CancelledError):
        task.exception()  # Everyone who waited for it may have left.
