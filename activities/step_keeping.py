"""A worker's means to keep the effects of steps, and its calls to their runs."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any, TypeVar

from temporalio import activity
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetStickyTaskQueueRequest
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowQueryFailedError
from temporalio.service import RPCError, RPCStatusCode

from takeback.activities.namespace_facts import NamespaceReader
from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.plugin import history_room
from takeback.effects.base.recorder import Tables
from takeback.store.shared.step_store import StepStore

T = TypeVar("T")

_PROMPT_ANSWER = timedelta(seconds=1.5)
_LATE_ANSWER = timedelta(seconds=20)


@dataclass(frozen=True)
class StepKeeping:
    client: Client
    tables: Tables
    store: StepStore | None = None
    is_embedded: bool = False
    """The server is this home's own, so the home is the store."""
    is_encoded: bool = False
    """A codec encodes what goes in the history."""

    @cached_property
    def namespace(self) -> NamespaceReader:
        return NamespaceReader(self.client)

    async def has_room(self, workflow_id: str) -> bool:
        """Whether a run's history takes another effect. The server knows, so no worker has to answer."""
        try:
            found = await self.client.get_workflow_handle(workflow_id).describe(rpc_timeout=_LATE_ANSWER)
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                return True
            raise TakebackError("unreachable", f"Nothing was done, since the run cannot be reached: {error}") from None
        if found.status != WorkflowExecutionStatus.RUNNING:  # Its keeper is told, and continues as new by itself.
            return True
        info = found.raw_info
        is_too_long = history_room.is_too_long(info.history_length, info.history_size_bytes)
        return not (is_too_long or names.FULL_MEMO in info.memo.fields)

    async def ask_run(self, info: activity.Info, question: Json) -> dict[str, str]:
        """Query the workflow of an activity for entries."""
        handle = self.client.get_workflow_handle(info.workflow_id or "", run_id=info.workflow_run_id)
        try:
            try:
                return dict(await handle.query(names.ENTRIES_QUERY, question, rpc_timeout=_PROMPT_ANSWER))
            except RPCError:  # The server would go on waiting for the worker that had the workflow, which may be dead.
                execution = WorkflowExecution(workflow_id=handle.id, run_id=handle.run_id or "")
                reset = ResetStickyTaskQueueRequest(namespace=self.client.namespace, execution=execution)
                await self.client.workflow_service.reset_sticky_task_queue(reset, timeout=_LATE_ANSWER)
                return dict(await handle.query(names.ENTRIES_QUERY, question, rpc_timeout=_LATE_ANSWER))
        except (RPCError, WorkflowQueryFailedError) as error:
            raise TakebackError("unreachable", f"The run does not answer: {error}") from None


def call_from_any_thread(call: Coroutine[Any, Any, T]) -> T:
    """Call Temporal from a new loop, because a database driver journals in the middle of the activity's."""
    try:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(asyncio.run, call).result()
    except RPCError as error:
        raise TakebackError("unreachable", f"The run cannot be told: {error}") from None
