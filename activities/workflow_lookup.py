"""Finds the workflow that answers for a run now: its own, or its keeper, which it starts if there is none yet."""

import asyncio
import uuid
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from temporalio.client import (
    Client,
    WorkflowExecution,
    WorkflowExecutionDescription,
    WorkflowExecutionStatus,
    WorkflowHandle,
    WorkflowQueryFailedError,
    WorkflowQueryRejectedError,
)
from temporalio.common import QueryRejectCondition, SearchAttributeKey, SearchAttributePair, TypedSearchAttributes
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from takeback.activities.finished_runs import CALL_TIMEOUT as CALL_TIMEOUT
from takeback.activities.finished_runs import (
    awaits_keeper,
    describe,
    ending_of,
    execution_named,
    history_before,
    how_cut_off,
    is_open,
    last_holder,
)
from takeback.activities.misplaced_keepers import clear_if_unserved
from takeback.activities.reused_ids import move_aside, newer_run
from takeback.contract import names
from takeback.contract.json_type import Json

_TRIES = 14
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
        ended = {"ended": how_cut_off(self.orphan)} if self.orphan else {}
        asked = {**(fields or {}), **ended}
        # An empty object would also be a valid request, for whoever intercepts it to send as one.
        return await self.handle.query(name, args=[asked] if asked else [], rpc_timeout=CALL_TIMEOUT)


async def find(client: Client, workflow_id: str, run_id: str | None = None, asked: Json | None = None) -> FoundRun:
    """Find the workflow that answers for a run, with its status. `asked` goes to the status query."""
    is_keepers_id = workflow_id.startswith(names.KEEPER_PREFIX)
    if is_keepers_id and not run_id and (found := await _find_by_keepers_id(client, workflow_id, asked)):
        return found
    try:
        return await _find(client, client.get_workflow_handle(workflow_id, run_id=run_id), asked)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND or run_id or is_keepers_id:
            raise
        # Its history may have expired while it can still be undone.
        return await _find(client, client.get_workflow_handle(names.keeper_id(workflow_id)), asked)


async def _find_by_keepers_id(client: Client, id: str, asked: Json | None) -> FoundRun | None:
    """None if the workflow of this very id answers."""
    keeper = await describe(client, id)
    if keeper and is_open(keeper):
        if newer := await newer_run(client, keeper):
            return await _find_after(client, newer, asked)
        named = None if await _origin_of(keeper) else await execution_named(client, id)
        is_passed_over = named and await _is_on_wrong_queue(keeper, named)
        return await _find_after(client, named, asked) if named and is_passed_over else None
    usual_id, _, execution_id = id.rpartition("/")
    usual = await describe(client, usual_id) if usual_id.startswith(names.KEEPER_PREFIX) else None
    if usual and await _origin_of(usual) == execution_id and await newer_run(client, usual):
        # Its status must show an id at which plain signals reach it.
        await move_aside(client, usual.id, usual.run_id)
        return await _find(client, client.get_workflow_handle(usual.id, run_id=usual.run_id), asked)
    named = await execution_named(client, id)
    if named and (await ending_of(named) or how_cut_off(named) or (keeper and await newer_run(client, keeper))):
        return await _find_after(client, named, asked)
    return None


async def _is_on_wrong_queue(keeper: WorkflowExecution | None, ended: WorkflowExecution) -> bool:
    """Whether a signal-with-start has left this keeper on another task queue than the run's, and it has no run."""
    return keeper is not None and keeper.task_queue != ended.task_queue and not await _origin_of(keeper)


def looked_up_update_id() -> str:
    return names.LOOKED_UP_UPDATE + uuid.uuid4().hex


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
    if ended.workflow_type == names.KEEPER_WORKFLOW and not await _origin_of(ended):
        raise RPCError(f"The keeper {ended.id} has found no run to keep.", RPCStatusCode.NOT_FOUND, b"")
    return await _find_after(client, ended, asked)


async def _find_after(client: Client, ended: WorkflowExecutionDescription, asked: Json | None) -> FoundRun:
    """Find what answers for the run of an execution that has closed."""
    last = ended if ended.workflow_type == names.RUN_WORKFLOW else await last_holder(client, ended)
    if is_open(last):
        return await _find(client, client.get_workflow_handle(last.id), asked)
    if keeper := await _keeper_without_claim(client, last):
        try:
            return await _find(client, client.get_workflow_handle(keeper), asked)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
    elif await awaits_keeper(client, last):
        if await ending_of(last):
            return await _find_new_keeper(client, last, asked)
        orphan = await find_orphan(client, last, asked)
        if orphan.status.get("protected"):
            return orphan
    elif last.workflow_type != names.RUN_WORKFLOW and await last_holder(client, last) is not last:
        return await _find_after(client, last, asked)  # A keeper has claimed it only just now.
    closed = FoundRun(client.get_workflow_handle(last.id, run_id=last.run_id), {})
    # A run that was terminated never learned of it.
    return FoundRun(closed.handle, {**await closed.query(names.STATUS_QUERY, asked), **_CLOSED}, has_ended=True)


async def _find_new_keeper(client: Client, ended: WorkflowExecution, asked: Json | None) -> FoundRun:
    keeper = await start_keeper_for(client, ended)
    try:
        return await _find(client, keeper, asked)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        raise _ask_again() from None  # Another keeper has claimed the journal first.


def _ask_again() -> Exception:
    """The error of a query to a run that is between two workflows."""
    return WorkflowQueryFailedError(f"takeback: the run is {names.MOVING}. Ask again.")


async def _keeper_without_claim(client: Client, ended: WorkflowExecutionDescription) -> str | None:
    """The id of a keeper that `last_holder` does not see: one that is only starting, or one of release 0.3."""
    if await ending_of(ended):
        return None
    if keeper := await ended.memo_value(names.KEEPER_MEMO, None):
        return str(keeper)
    usual = names.keeper_id(ended.id)
    return usual if how_cut_off(ended) and await _origin_of(await describe(client, usual)) == ended.run_id else None


async def find_orphan(client: Client, ended: WorkflowExecutionDescription, asked: Json | None = None) -> FoundRun:
    handle = client.get_workflow_handle(ended.id, run_id=ended.run_id)
    try:
        return FoundRun(handle, await FoundRun(handle, {}, ended).query(names.STATUS_QUERY, asked), ended)
    except WorkflowQueryFailedError as error:
        if names.MOVING not in error.message:
            raise
    # It was cut off before it had read its journal, which the history before it still has.
    handle = client.get_workflow_handle(ended.id, run_id=await history_before(client, ended))
    return FoundRun(handle, await FoundRun(handle, {}, ended).query(names.STATUS_QUERY, asked), ended)


async def _origin_of(keeper: WorkflowExecution | None) -> str | None:
    return await keeper.memo_value(names.ORIGIN_MEMO, None) if keeper else None


async def handle_for_requests(client: Client, found: FoundRun) -> WorkflowHandle[Any, Any]:
    """Return the workflow that takes the run's requests. For a workflow that was cut off, this starts a keeper."""
    return await start_keeper_for(client, found.orphan) if found.orphan else found.handle


async def origin_of_run(ended: WorkflowExecution) -> tuple[str, str]:
    """The user's workflow and its last execution. The closed history that has the run may be a keeper's."""
    workflow_id, run_id = (await ending_of(ended)).get("origin") or (ended.id, ended.run_id)
    return workflow_id, run_id


async def keeper_memo(ended: WorkflowExecution, keeper_id: str) -> Json:
    workflow_id, run_id = await origin_of_run(ended)
    memo = {names.LABEL_MEMO: await ended.memo_value(names.LABEL_MEMO, ended.workflow_type), names.ORIGIN_MEMO: run_id}
    return {**memo, names.RUN_MEMO: workflow_id} if keeper_id == names.keeper_id(workflow_id) else memo


async def start_keeper_for(client: Client, ended: WorkflowExecution) -> WorkflowHandle[Any, Any]:
    """Start the keeper of a closed history, which reads the journal from there."""
    workflow_id, run_id = await origin_of_run(ended)
    newest = await execution_named(client, id := names.keeper_id(workflow_id))
    if newest is None or newest.run_id != run_id:
        id = names.name_of_execution(workflow_id, run_id)
    return await _start_keeper_as(client, ended, id)


async def _start_keeper_as(client: Client, ended: WorkflowExecution, id: str) -> WorkflowHandle[Any, Any]:
    workflow_id, run_id = await origin_of_run(ended)
    keeper = client.get_workflow_handle(id)
    attributes = [pair for pair in ended.typed_search_attributes if pair.key.name == names.STATE_ATTRIBUTE]
    try:
        await client.start_workflow(
            names.KEEPER_WORKFLOW,
            {"of": [ended.id, ended.run_id]},
            id=id,
            task_queue=ended.task_queue,
            memo=await keeper_memo(ended, id),
            search_attributes=TypedSearchAttributes(attributes),
            rpc_timeout=CALL_TIMEOUT,
        )
    except WorkflowAlreadyStartedError:
        spare_id = names.keeper_id(workflow_id, run_id[-12:])
        if await _is_on_wrong_queue(other := await describe(client, id), ended) and id != spare_id:
            return await _start_keeper_as(client, ended, id if await clear_if_unserved(client, other) else spare_id)
        if await _origin_of(other) != run_id:
            with suppress(RPCError):
                await keeper.signal(names.STEP_ASIDE_SIGNAL, run_id, rpc_timeout=CALL_TIMEOUT)
            raise _ask_again() from None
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
