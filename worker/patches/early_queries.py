"""A query that has waited for a worker must not move a cached workflow on.

It comes with the history as it is by then, which may end with events that no workflow task has taken yet, or with a
task that another worker has started and will never finish. Temporal's SDK runs the workflow's code on them, keeps the
result, and sends the commands with the next real task. A replay sees another time and another order, and may then never
match the history. So a copy that a query has built stays only if the server confirms its last task.
"""

from dataclasses import dataclass
from datetime import timedelta

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryReverseRequest
from temporalio.bridge.proto.workflow_activation import WorkflowActivation
from temporalio.bridge.proto.workflow_completion import WorkflowActivationCompletion
from temporalio.client import Client
from temporalio.service import RPCError
from temporalio.worker import Worker

_WITHOUT_A_TASK = "legacy_query"
_NEWEST_BATCHES = 4
_PATIENCE = timedelta(seconds=2)


@dataclass
class _Copy:
    workflow_id: str
    replayed_to: int | None = None
    """The last event on which its code ran, unless that is known to have been a real task."""
    is_asked: bool = False


def guard_against_early_queries(worker: Worker) -> Worker:
    """Before it runs. The SDK has no public way to drop a workflow from its cache."""
    bridge, copies = worker._bridge_worker, dict[str, _Copy]()
    poll, complete = bridge.poll_workflow_activation, bridge.complete_workflow_activation

    async def poll_and_look() -> WorkflowActivation:
        activation = await poll()
        for job in activation.jobs:
            if job.HasField("initialize_workflow"):
                copies[activation.run_id] = _Copy(job.initialize_workflow.workflow_id)
            elif job.HasField("remove_from_cache"):
                copies.pop(activation.run_id, None)
        if copy := copies.get(activation.run_id):
            copy.is_asked = any(job.query_workflow.query_id == _WITHOUT_A_TASK for job in activation.jobs)
            if not all(job.HasField("query_workflow") for job in activation.jobs):
                copy.replayed_to = activation.history_length if activation.is_replaying else None
        return activation

    async def check_and_complete(comp: WorkflowActivationCompletion) -> None:
        # The next task waits for this answer, so it cannot meet the copy first.
        copy = copies.get(comp.run_id)
        if copy and copy.is_asked and copy.replayed_to is not None:
            execution = WorkflowExecution(workflow_id=copy.workflow_id, run_id=comp.run_id)
            if not await _is_a_finished_task(worker.client, execution, copy.replayed_to):
                bridge.request_workflow_eviction(comp.run_id)
            copy.replayed_to = None
        await complete(comp)

    bridge.poll_workflow_activation = poll_and_look  # type: ignore[method-assign]
    bridge.complete_workflow_activation = check_and_complete  # type: ignore[method-assign]
    return worker


async def _is_a_finished_task(client: Client, execution: WorkflowExecution, event_id: int) -> bool:
    """In doubt it is not, which only costs a replay."""
    request = GetWorkflowExecutionHistoryReverseRequest(
        namespace=client.namespace, execution=execution, maximum_page_size=_NEWEST_BATCHES
    )
    try:
        answer = await client.workflow_service.get_workflow_execution_history_reverse(request, timeout=_PATIENCE)
    except RPCError:
        return False
    return any(
        event.workflow_task_completed_event_attributes.started_event_id == event_id for event in answer.history.events
    )
