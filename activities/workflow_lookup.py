"""Finds the workflow that answers for a run now: its own, or its keeper."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

from temporalio.client import (
    Client,
    WorkflowExecutionDescription,
    WorkflowExecutionStatus,
    WorkflowHandle,
    WorkflowQueryFailedError,
    WorkflowQueryRejectedError,
)
from temporalio.common import QueryRejectCondition, SearchAttributeKey, SearchAttributePair, TypedSearchAttributes
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from takeback.contract import names
from takeback.contract.json_type import Json

CALL_TIMEOUT = timedelta(seconds=10)
_TRIES = 14
_CUT_OFF = {WorkflowExecutionStatus.TERMINATED: "was terminated", WorkflowExecutionStatus.TIMED_OUT: "timed out"}
_CLOSED: Json = {"closed": True, "needsPerson": False, "pending": None, "can": [], "undoUntil": None}


@dataclass(frozen=True)
class FoundRun:
    handle: WorkflowHandle[Any, Any]
    status: Json
    orphan: WorkflowExecutionDescription | None = None
    """A workflow that was cut off before it could start a keeper. It answers queries, but takes no request."""
    has_ended: bool = False
    """No workflow carries the run on, so its status says that it is closed."""

    async def query(self, name: str, fields: Json | None = None) -> Any:
        ended = {"ended": _CUT_OFF[self.orphan.status]} if self.orphan and self.orphan.status else {}
        asked = {**(fields or {}), **ended}
        # An empty object would also be a valid request, for whoever intercepts it to send as one.
        return await self.handle.query(name, args=[asked] if asked else [], rpc_timeout=CALL_TIMEOUT)


async def find(client: Client, workflow_id: str, run_id: str | None = None, asked: Json | None = None) -> FoundRun:
    """Find the workflow that answers for a run, with its status. `asked` goes to the status query."""
    try:
        return await _find(client, client.get_workflow_handle(workflow_id, run_id=run_id), asked)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND or run_id or workflow_id.startswith(names.KEEPER_PREFIX):
            raise
        # Its history may have expired while it can still be undone.
        return await _find(client, client.get_workflow_handle(names.keeper_id(workflow_id)), asked)


async def _find(client: Client, handle: WorkflowHandle[Any, Any], asked: Json | None) -> FoundRun:
    status_query = partial(handle.query, names.STATUS_QUERY, args=[asked] if asked else [], rpc_timeout=CALL_TIMEOUT)
    while True:
        try:
            return FoundRun(handle, await status_query(reject_condition=QueryRejectCondition.NOT_OPEN))
        except WorkflowQueryRejectedError:
            ended = await handle.describe(rpc_timeout=CALL_TIMEOUT)
        goes_on = ended.status in (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)
        if handle.run_id or not goes_on:
            break
    keeper = await ended.memo_value(names.KEEPER_MEMO, None)
    is_cut_off = ended.status in _CUT_OFF and not ended.workflow_type.startswith("takeback.")
    if is_cut_off and not keeper and await _origin_of_keeper(client, handle.id) == ended.run_id:
        keeper = names.keeper_id(handle.id)
    if keeper and not handle.run_id:
        try:
            return await _find(client, client.get_workflow_handle(keeper), asked)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
    elif is_cut_off and not keeper:
        orphan = await _orphan(client, ended, asked)
        if orphan.status.get("protected"):
            return orphan
    # A run that was terminated never learned of it.
    return FoundRun(handle, {**await status_query(), **_CLOSED}, has_ended=True)


async def _orphan(client: Client, ended: WorkflowExecutionDescription, asked: Json | None) -> FoundRun:
    handle = client.get_workflow_handle(ended.id, run_id=ended.run_id)
    try:
        return FoundRun(handle, await FoundRun(handle, {}, ended).query(names.STATUS_QUERY, asked), ended)
    except WorkflowQueryFailedError as error:
        if names.MOVING not in error.message:
            raise
    # It was cut off before it had read its journal, which the history before it still has.
    first = await anext(handle.fetch_history_events(page_size=1, rpc_timeout=CALL_TIMEOUT))
    earlier = first.workflow_execution_started_event_attributes.continued_execution_run_id
    handle = client.get_workflow_handle(ended.id, run_id=earlier)
    return FoundRun(handle, await FoundRun(handle, {}, ended).query(names.STATUS_QUERY, asked), ended)


async def _origin_of_keeper(client: Client, run_id: str) -> str | None:
    try:
        keeper = await client.get_workflow_handle(names.keeper_id(run_id)).describe(rpc_timeout=CALL_TIMEOUT)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None
    return str(await keeper.memo_value(names.ORIGIN_MEMO, ""))


async def handle_for_requests(client: Client, found: FoundRun) -> WorkflowHandle[Any, Any]:
    """Return the workflow that takes the run's requests.

    For a workflow that was cut off, this starts a keeper, which reads the journal from its history.
    """
    ended = found.orphan
    if ended is None or ended.status is None:
        return found.handle
    keeper = client.get_workflow_handle(names.keeper_id(ended.id))
    chunk = {"workflowId": ended.id, "runId": found.handle.run_id, "ended": _CUT_OFF[ended.status]}
    state = SearchAttributeKey.for_keyword(names.STATE_ATTRIBUTE)
    attributes = TypedSearchAttributes([pair for pair in ended.typed_search_attributes if pair.key.name == state.name])
    while await _origin_of_keeper(client, ended.id) != ended.run_id:
        try:
            await client.start_workflow(
                names.KEEPER_WORKFLOW,
                {"luggage": {"pieces": [chunk]}, "channels": []},  # A carryover's payload and chunks, as stored.
                id=keeper.id,
                task_queue=ended.task_queue,
                memo={names.LABEL_MEMO: ended.workflow_type, names.ORIGIN_MEMO: ended.run_id, names.RUN_MEMO: ended.id},
                search_attributes=attributes,
                rpc_timeout=CALL_TIMEOUT,
            )
        except WorkflowAlreadyStartedError:
            if await _origin_of_keeper(client, ended.id) != ended.run_id:
                with suppress(RPCError):
                    await keeper.signal(names.STEP_ASIDE_SIGNAL, rpc_timeout=CALL_TIMEOUT)
                await asyncio.sleep(0.2)
    return keeper


async def start_keeper(client: Client, order: Json) -> str | None:
    """Start a keeper, and return its run id. None if another keeper does not give up the workflow id."""
    state = SearchAttributePair(SearchAttributeKey.for_keyword(names.STATE_ATTRIBUTE), "acted")
    for tried in range(_TRIES):
        try:
            keeper = await client.start_workflow(
                names.KEEPER_WORKFLOW,
                order["start"],
                id=order["id"],
                task_queue=order["taskQueue"],
                search_attributes=TypedSearchAttributes([state] if order["searchable"] else []),
                rpc_timeout=CALL_TIMEOUT,
            )
            return keeper.first_execution_run_id
        except WorkflowAlreadyStartedError:
            with suppress(RPCError):
                await client.get_workflow_handle(order["id"]).signal(names.STEP_ASIDE_SIGNAL, rpc_timeout=CALL_TIMEOUT)
            await asyncio.sleep(0.03 * (tried + 1))
    return None


async def is_keeper_confirmed(client: Client, question: Json) -> bool | None:
    """Whether a workflow has closed with this keeper in its memo. None while it is open."""
    origin = client.get_workflow_handle(question["workflowId"], run_id=question["runId"])
    for tried in range(5 if question["waits"] else 1):
        await asyncio.sleep(0.03 * tried)
        try:
            found = await origin.describe(rpc_timeout=CALL_TIMEOUT)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            return True  # It has expired, and this is the only journal left.
        if found.status != WorkflowExecutionStatus.RUNNING:
            return bool(await found.memo_value(names.KEEPER_RUN_MEMO, None) == question["keeperRun"])
    return None
