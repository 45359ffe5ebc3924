"""Shutting a worker down gracefully: it begins nothing new, and lets what it has begun end.

A revert is one activity for each action, so the worker must go on polling until the revert is over.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.client import Client
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from takeback.activities.heartbeat import HEARTBEAT_INTERVAL
from takeback.contract import names

_BETWEEN_ACTIONS = 5.0
"""A revert that has sent this worker nothing for so long is over, or is waiting for something else."""
_QUERY_TIMEOUT = timedelta(seconds=1)


class Drain(Interceptor):
    """Tracks the activities and reverts in progress, and holds back new ones once the shutdown has begun."""

    def __init__(self) -> None:
        self.begun = False
        self._at_work: list[str] = []
        self._reverting: dict[str, float] = {}
        """When each workflow that reverts last had an activity here."""

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _DrainInbound(next, self)

    async def finish(self, client: Client) -> None:
        """Begin the shutdown, and wait until nothing is in progress. An idle worker does not wait."""
        self.begun = True
        while True:
            self._forget_old_reverts()
            for id, last in list(self._reverting.items()):
                if id not in self._at_work and await _is_over(client, id) and self._reverting.get(id) == last:
                    del self._reverting[id]
            if not (self._at_work or self._reverting):
                return
            await asyncio.sleep(0.05)

    @property
    def unfinished(self) -> list[str]:
        return sorted({*self._at_work, *self._reverting})

    async def admit(self, work: Callable[[], Awaitable[Any]]) -> Any:
        info = activity.info()
        id, kind = info.workflow_id or "", info.activity_type
        if kind == names.WATCH_ACTIVITY:  # It only waits.
            return await work()
        # Held until the worker stops, and then handed back. Failing it now would use up its attempts.
        while self.begun and id not in self._reverting and kind != names.NOTIFY_ACTIVITY:
            activity.heartbeat()
            await asyncio.sleep(HEARTBEAT_INTERVAL)
        if kind == names.TAKE_ACTIVITY:  # It waits for another machine's lease, and is safe to cut off.
            return await work()
        self._forget_old_reverts()
        is_revert = kind in names.REVERT_ACTIVITIES or id in self._reverting
        self._at_work.append(id)
        if is_revert:
            self._reverting[id] = time.monotonic()
        try:
            return await work()
        finally:
            self._at_work.remove(id)
            if is_revert:
                self._reverting[id] = time.monotonic()

    def _forget_old_reverts(self) -> None:
        limit = time.monotonic() - _BETWEEN_ACTIONS
        for id in [id for id, last in self._reverting.items() if last < limit and id not in self._at_work]:
            del self._reverting[id]


class _DrainInbound(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, drain: Drain) -> None:
        super().__init__(next)
        self._drain = drain

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        return await self._drain.admit(lambda: self.next.execute_activity(input))


async def _is_over(client: Client, workflow_id: str) -> bool:
    try:
        status = await client.get_workflow_handle(workflow_id).query(names.STATUS_QUERY, rpc_timeout=_QUERY_TIMEOUT)
    except Exception:
        return False
    return status["pending"] not in names.REVERTS
