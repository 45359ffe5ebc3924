"""Queueing the calls that change something, and deciding when one has to stop."""

import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio

from takeback.contract.errors import TakebackError
from takeback.effects.tracking.mcp_calls import GRACE


class QueuedCall:
    """One call in the queue. The event loop tells it to stop, and the call's thread reads that."""

    def __init__(self, queue: list["QueuedCall"], is_revert: bool = False) -> None:
        self._queue = queue
        self._is_revert = is_revert
        self._is_cancelled = False
        self._stops_at = math.inf

    def cancel(self) -> None:
        self._is_cancelled = True

    def stop_for_revert(self, after: float) -> None:
        if not self._is_revert:
            self._stops_at = min(self._stops_at, time.monotonic() + after)

    def reasons_to_stop(
        self, seconds: float, is_asked_to_end: Callable[[], bool]
    ) -> Callable[[], TakebackError | None]:
        """Return `reason_to_stop`, with a time limit from now on, and with the reverts of other processes."""
        deadline = time.monotonic() + seconds

        def reason() -> TakebackError | None:
            if is_asked_to_end():
                for queued in list(self._queue):  # Those behind it would begin in the middle of that revert.
                    queued.stop_for_revert(after=0)
            if time.monotonic() > deadline:
                return TakebackError("timed_out", f"It was stopped at its timeout, after {seconds:g} s.")
            return self.reason_to_stop()

        return reason

    def reason_to_stop(self) -> TakebackError | None:
        if self._is_cancelled:
            return TakebackError("interrupted", "It was stopped, because the client cancelled it.")
        if time.monotonic() >= self._stops_at:
            return TakebackError("interrupted", "It was stopped for a revert. Look at `status` before you repeat it.")
        return None


class CallQueue:
    """Runs calls one at a time, so that the journal has their true order.

    A revert waits only briefly for those before it.
    """

    def __init__(self) -> None:
        self._lock = anyio.Lock()
        self._queue: list[QueuedCall] = []

    @asynccontextmanager
    async def take(self, is_revert: bool) -> AsyncIterator[QueuedCall]:
        if is_revert:
            for earlier in self._queue:
                earlier.stop_for_revert(after=GRACE)
        queued = QueuedCall(self._queue, is_revert)
        self._queue.append(queued)
        try:
            async with self._lock:
                yield queued
        finally:
            self._queue.remove(queued)
