"""Deals with a keeper that a signal-with-start has put on another task queue than its run's."""

from contextlib import suppress

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowExecution
from temporalio.service import RPCError

from takeback.activities.finished_runs import CALL_TIMEOUT, execution_named, is_open
from takeback.contract import names


async def clear_if_unserved(client: Client, keeper: WorkflowExecution | None) -> bool:
    """Terminate such a keeper if no worker polls its queue, since it swallows each signal to its id. Returns whether.

    The signals that it has are not sent on: a command that only looks must not set off an old rollback.
    """
    if keeper is None or not is_open(keeper) or keeper.workflow_type != names.KEEPER_WORKFLOW:
        return False
    with suppress(RPCError):  # The credentials may not allow this, or it may have closed meanwhile.
        named = await execution_named(client, keeper.id)
        is_misplaced = named and named.task_queue != keeper.task_queue and named.start_time < keeper.start_time
        if named and is_misplaced and await _has_no_run(client, keeper) and not await _is_polled(client, keeper):
            reason = f"Its task queue must be {named.task_queue!r}. Its signals were not carried out."
            handle = client.get_workflow_handle(keeper.id, run_id=keeper.run_id)
            await handle.terminate(reason=reason, rpc_timeout=CALL_TIMEOUT)
            return True
    return False


async def _has_no_run(client: Client, keeper: WorkflowExecution) -> bool:
    """Whether it was started with no input, and has done nothing since."""
    handle = client.get_workflow_handle(keeper.id, run_id=keeper.run_id)
    async for event in handle.fetch_history_events(rpc_timeout=CALL_TIMEOUT):
        has_input = bool(event.workflow_execution_started_event_attributes.input.payloads)
        if has_input or event.HasField("workflow_task_started_event_attributes"):
            return False
    return True


async def _is_polled(client: Client, keeper: WorkflowExecution) -> bool:
    request = DescribeTaskQueueRequest(
        namespace=client.namespace,
        task_queue=TaskQueue(name=keeper.task_queue),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
    )
    return bool((await client.workflow_service.describe_task_queue(request, retry=True, timeout=CALL_TIMEOUT)).pollers)
