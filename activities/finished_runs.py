"""Follows a run from one workflow to the next, and reads the journal of one that has finished with no keeper.

Nothing here needs a worker, and nothing replays the user's code.
"""

import json
from collections.abc import AsyncIterator
from datetime import timedelta
from functools import partial

from temporalio.api.common.v1 import Payload
from temporalio.api.common.v1 import WorkflowExecution as ExecutionName
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryReverseRequest
from temporalio.client import (
    Client,
    WorkflowExecution,
    WorkflowExecutionDescription,
    WorkflowExecutionStatus,
    WorkflowHistoryEventFilterType,
)
from temporalio.common import WorkflowIDReusePolicy
from temporalio.converter import ActivitySerializationContext
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from takeback.contract import names
from takeback.contract.json_type import Json

CALL_TIMEOUT = timedelta(seconds=10)
_CUT_OFF = {WorkflowExecutionStatus.TERMINATED: "was terminated", WorkflowExecutionStatus.TIMED_OUT: "timed out"}
_EXECUTION_ID_LENGTH = 36
_LOCAL_ACTIVITY_MARKER = "core_local_activity"


def quoted_for_query(text: str) -> str:
    """A string as a visibility query takes it."""
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


async def describe(client: Client, workflow_id: str, run_id: str | None = None) -> WorkflowExecutionDescription | None:
    try:
        return await client.get_workflow_handle(workflow_id, run_id=run_id).describe(rpc_timeout=CALL_TIMEOUT)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None


def is_open(execution: WorkflowExecution | None) -> bool:
    return execution is not None and execution.status == WorkflowExecutionStatus.RUNNING


def how_cut_off(execution: WorkflowExecution) -> str | None:
    """How a user's workflow was ended without its code knowing, if it was."""
    is_ours = execution.workflow_type.startswith("takeback.")
    return None if is_ours or execution.status is None else _CUT_OFF.get(execution.status)


async def ending_of(execution: WorkflowExecution) -> Json:
    """What a closed workflow has said of its run: `undoUntil` and `origin`, or else its `keeper`. It may be empty."""
    ending: Json = {} if is_open(execution) else await execution.memo_value(names.END_MEMO, {})
    return ending if ending.get("runId") == execution.run_id else {}  # A retry or a cron firing inherits the memo.


async def awaits_keeper(client: Client, execution: WorkflowExecution) -> bool:
    """Whether the run lies in this closed history, and no keeper has ever taken it."""
    ending = await ending_of(execution)
    has_journal = "undoUntil" in ending if ending else how_cut_off(execution) is not None
    return has_journal and await describe(client, names.claim_id(execution.run_id)) is None


async def last_holder(
    client: Client, execution: WorkflowExecutionDescription, stop_before: str | None = None
) -> WorkflowExecutionDescription:
    """Follow a run from one of its executions to the one that has it, or had it last."""
    while not is_open(execution):
        name = await _next_holder(client, execution)
        if name is None or name[1] == stop_before or not (following := await describe(client, *name)):
            break
        execution = following
    return execution


async def _next_holder(client: Client, execution: WorkflowExecutionDescription) -> tuple[str, str] | None:
    reset_to = execution.raw_description.workflow_extended_info.reset_run_id
    return await next_in_branch(client, execution) or ((execution.id, reset_to) if reset_to else None)


async def next_in_branch(client: Client, execution: WorkflowExecution) -> tuple[str, str] | None:
    """The workflow and the execution to which a closed one has left its run, or which has claimed it since."""
    ending = await ending_of(execution)
    if "keeper" in ending:
        return ending["keeper"][0], ending["keeper"][1]
    if execution.status != WorkflowExecutionStatus.CONTINUED_AS_NEW or ending:
        claim = await describe(client, names.claim_id(execution.run_id))
        if claim is None:
            return None
        return await claim.memo_value(names.KEEPER_MEMO), await claim.memo_value(names.KEEPER_RUN_MEMO)
    return execution.id, await history_after(client, execution)


async def history_after(client: Client, closed: WorkflowExecution) -> str:
    """The execution that follows by continue-as-new, as a retry or as a cron firing. Empty if none does."""
    events = client.get_workflow_handle(closed.id, run_id=closed.run_id).fetch_history_events(
        event_filter_type=WorkflowHistoryEventFilterType.CLOSE_EVENT, rpc_timeout=CALL_TIMEOUT
    )
    end = await anext(events)
    return getattr(getattr(end, end.WhichOneof("attributes") or ""), "new_execution_run_id", "")


async def write_claim(client: Client, ended: WorkflowExecution, keeper_id: str, keeper_run: str) -> str:
    """Claim a history's journal, and return which keeper has it.

    A second keeper would know nothing of what the first has undone. The claim closes later than that history, and
    so is retained for longer.
    """
    id = names.claim_id(ended.run_id)
    try:
        await client.start_workflow(
            names.ARCHIVE_WORKFLOW,
            "",
            id=id,
            task_queue=ended.task_queue,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            memo={names.KEEPER_MEMO: keeper_id, names.KEEPER_RUN_MEMO: keeper_run},
            rpc_timeout=CALL_TIMEOUT,
        )
    except WorkflowAlreadyStartedError:
        claim = await client.get_workflow_handle(id).describe(rpc_timeout=CALL_TIMEOUT)
        return str(await claim.memo_value(names.KEEPER_RUN_MEMO))
    return keeper_run


async def execution_named(client: Client, keeper_id: str) -> WorkflowExecutionDescription | None:
    """The execution that a keeper's id stands for: `takeback/RUN/EXECUTION`, or `takeback/RUN` for the newest."""
    name = keeper_id.removeprefix(names.KEEPER_PREFIX)
    if newest := await describe(client, name):
        return await _attempt_before(client, newest) or newest
    workflow_id, _, run_id = name.rpartition("/")
    if not workflow_id or len(run_id) != _EXECUTION_ID_LENGTH:
        return None
    try:
        return await describe(client, workflow_id, run_id)
    except RPCError as error:
        if error.status != RPCStatusCode.INVALID_ARGUMENT:
            raise
        return None


async def _attempt_before(client: Client, execution: WorkflowExecution) -> WorkflowExecutionDescription | None:
    """The attempt or the cron firing that an open one follows. Such a workflow's id is never without an open one."""
    earlier = await history_before(client, execution) if is_open(execution) else None
    found = await describe(client, execution.id, earlier) if earlier else None
    return found if found and found.status != WorkflowExecutionStatus.CONTINUED_AS_NEW else None


async def history_before(client: Client, execution: WorkflowExecution) -> str:
    handle = client.get_workflow_handle(execution.id, run_id=execution.run_id)
    first = await anext(handle.fetch_history_events(page_size=1, rpc_timeout=CALL_TIMEOUT))
    return first.workflow_execution_started_event_attributes.continued_execution_run_id


async def recorded_journal(client: Client, execution: WorkflowExecution) -> Json | None:
    """The carryover's payload that a workflow has recorded as it finished."""
    async for event in _newest_first(client, execution):
        if found := _journal_in(event):
            payload, is_local = found
            context = ActivitySerializationContext(
                namespace=client.namespace,
                workflow_id=execution.id,
                workflow_type=execution.workflow_type,
                activity_id=None,
                activity_type=names.RECORD_ACTIVITY,
                activity_task_queue=execution.task_queue,
                is_local=is_local,
            )
            [value] = await client.data_converter.with_context(context).decode([payload])
            return value if is_local else value["journal"]  # type: ignore[no-any-return]
    return None


def _journal_in(event: HistoryEvent) -> tuple[Payload, bool] | None:
    """The result of the local activity that has recorded it, or the input of the regular one, and which it is."""
    scheduled, marker = event.activity_task_scheduled_event_attributes, event.marker_recorded_event_attributes
    if scheduled.activity_type.name == names.RECORD_ACTIVITY:
        return scheduled.input.payloads[0], False
    is_ours = local_activity_in(event) == names.RECORD_ACTIVITY
    return (marker.details["result"].payloads[0], True) if is_ours else None


def local_activity_in(event: HistoryEvent) -> str | None:
    """The name of the local activity whose marker this is, if it is one."""
    marker = event.marker_recorded_event_attributes
    if marker.marker_name != _LOCAL_ACTIVITY_MARKER:
        return None
    return str(json.loads(marker.details["data"].payloads[0].data)["activity_type"])


async def _newest_first(client: Client, execution: WorkflowExecution) -> AsyncIterator[HistoryEvent]:
    request = partial(
        GetWorkflowExecutionHistoryReverseRequest,
        namespace=client.namespace,
        execution=ExecutionName(workflow_id=execution.id, run_id=execution.run_id),
        maximum_page_size=8,
    )
    token = b""
    while True:
        page = await client.workflow_service.get_workflow_execution_history_reverse(
            request(next_page_token=token), retry=True, timeout=CALL_TIMEOUT
        )
        for event in page.history.events:
            yield event
        if not (token := page.next_page_token):
            return
