"""Giving each activity that is a step a recorder for its effects, and reporting those to its run."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from temporalio import activity
from temporalio.client import Client
from temporalio.service import RPCError
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.plugin.step_log import StepEffects
from takeback.effects.base.recorder import Tables, find_recorder, worker_tables
from takeback.interceptors.activity import CurrentStep, signal_run
from takeback.store.home import Home
from takeback.worker.patches import thread_pools
from takeback.workflows.sdk.payloads import from_header

if TYPE_CHECKING:
    from takeback.effects.revert.step_recorder import StepRecorder


class EffectsInterceptor(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, client: Client, tables: Tables) -> None:
        super().__init__(next)
        self._client, self._tables = client, tables
        self._recorder: StepRecorder | None = None
        self._lock = threading.Lock()

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        step, info = from_header(input.headers.get(names.STEP_HEADER)), activity.info()
        worker_tables.set(self._tables)
        # A local activity's signal would come only after its workflow had gone on.
        if step is None or "undoes" in step or info.is_local:
            find_recorder.set(lambda: None)
            return await self.next.execute_activity(input)
        self._step = CurrentStep(step, self._client, info.workflow_id or "")
        find_recorder.set(self._open)
        try:
            with thread_pools.during_step():
                return await self.next.execute_activity(input)
        finally:
            if self._recorder and self._recorder.told:
                await asyncio.shield(self._report_summary(self._recorder))

    def _open(self) -> "StepRecorder":
        from takeback.effects.revert.step_recorder import StepRecorder

        with self._lock:
            self._recorder = self._recorder or StepRecorder(
                Home.locate(), self._step.step["key"], self._tables, self._report
            )
        return self._recorder

    def _report(self, effects: StepEffects) -> None:
        """Signal the run from a new loop, because a database driver calls this in the middle of the activity's."""
        try:
            with ThreadPoolExecutor(1) as pool:
                pool.submit(asyncio.run, self._signal(effects)).result()
        except RPCError as error:
            raise TakebackError("unreachable", f"The run cannot be told, so nothing was done: {error}") from None

    async def _report_summary(self, recorder: "StepRecorder") -> None:
        with suppress(RPCError, OSError):  # The run already knows all that it needs for a revert.
            if (overview := await asyncio.to_thread(recorder.overview)) != recorder.told:
                await self._signal(overview)

    async def _signal(self, effects: StepEffects) -> None:
        await signal_run(self._step, names.EFFECTS_SIGNAL, {"effects": asdict(effects)})
