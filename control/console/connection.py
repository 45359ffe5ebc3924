"""The console's connection to Temporal.

Unlike a command's, it restarts a dead server or worker only when a request arrives.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from takeback.contract.errors import TakebackError
from takeback.control.client.local import LocalOperator
from takeback.worker.embedded.services import Services

READ_TIMEOUT = 15.0


class OperatorConnection:
    def __init__(self, services: Services, starts_worker: bool) -> None:
        self.services = services
        self._starts_worker = starts_worker
        self._operator: LocalOperator | None = None
        self._made_for: object = None

    async def operator(self) -> LocalOperator:
        # It never replaces a living worker, which a later release may have started.
        await self.services.ensure(self._starts_worker and not self.services.worker.pid)
        target = self.services.target
        if (wanted := (target.address, target.keys())) != self._made_for or self._operator is None:
            self._operator = LocalOperator(await target.connect(), self.services)
            self._made_for = wanted
        return self._operator

    @asynccontextmanager
    async def with_timeout(self) -> AsyncIterator[LocalOperator]:
        """Yield the operator for a read that must end soon, so that a page can say that nobody answers."""
        operator = await self.operator()
        try:
            async with asyncio.timeout(READ_TIMEOUT):
                yield operator
        except TimeoutError:
            reason = f"No answer from {self.services.target}. Are it and the worker of this run up?"
            raise TakebackError("no_worker", reason) from None
