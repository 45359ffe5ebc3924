"""Keeping a query that has waited for a worker from moving a cached workflow on.

Such a query comes with the history as it is by then, which may end with events that no workflow task has taken yet, or
with a task that another worker has started and will never finish. Temporal's SDK runs the workflow's code on them,
keeps the result, and sends the commands with the next real task. A replay sees another time and another order, and may
then never match the history. So a workflow that a query has built stays cached only if the server confirms its last
task.
"""

import threading
from dataclasses import dataclass
from datetime import timedelta

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryReverseRequest
from temporalio.client import Client
from temporalio.service import RPCError
from temporalio.worker import Worker

from takeback.workflows.sdk.internals import QUERY_WITHOUT_A_TASK, Activation, Bridge, Completion

_NEWEST_BATCHES = 4
_TIMEOUT = timedelta(seconds=2)


@dataclass
class _CachedWorkflow:
    workflow_id: str
    unseen_length: int | None = None
    """Its history's length at the last query, as long as the guard has not seen its code run."""
    replayed_to: int | None = None
    """The last event on which its code ran, unless that is known to have been a real task."""


class EarlyQueryGuard:
    """Patches one worker, and only once `install` or `protect` is called."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self._bridge = worker, Bridge(worker)
        self._cached: dict[str, _CachedWorkflow] = {}
        self._is_installed = False
        self._lock = threading.Lock()

    def install(self) -> None:
        with self._lock:
            if not self._is_installed:
                self._is_installed = True
                self._bridge.on_activation(self._note)
                self._bridge.on_completion(self._check)

    def protect(self, workflow_id: str, run_id: str, history_length: int) -> None:
        """Install the guard while a workflow answers a query, in time for that very answer. Any thread may call it."""
        self.install()
        # Until the guard has seen its code run, a poll from before the patch may have moved it on.
        cached = self._cached.get(run_id)
        if cached is None or cached.unseen_length not in (None, history_length):
            self._cached[run_id] = _CachedWorkflow(workflow_id, history_length, replayed_to=history_length)

    async def _note(self, activation: Activation) -> None:
        for job in activation.jobs:
            if job.HasField("initialize_workflow"):
                self._cached[activation.run_id] = _CachedWorkflow(job.initialize_workflow.workflow_id)
            elif job.HasField("remove_from_cache"):
                self._cached.pop(activation.run_id, None)
        cached = self._cached.get(activation.run_id)
        if cached and not all(job.HasField("query_workflow") for job in activation.jobs):
            cached.unseen_length = None
            cached.replayed_to = activation.history_length if activation.is_replaying else None

    async def _check(self, completion: Completion) -> None:
        # The next task waits for this answer, so it cannot meet the cached workflow first.
        cached = self._cached.get(completion.run_id)
        if cached and cached.replayed_to is not None and _answers_a_query_without_a_task(completion):
            execution = WorkflowExecution(workflow_id=cached.workflow_id, run_id=completion.run_id)
            if not await _is_a_finished_task(self._worker.client, execution, cached.replayed_to):
                self._bridge.evict(completion.run_id)
            cached.replayed_to = None


def guard_against_early_queries(worker: Worker) -> Worker:
    """Guard all the workflows of a worker that has not begun to run."""
    EarlyQueryGuard(worker).install()
    return worker


def _answers_a_query_without_a_task(completion: Completion) -> bool:
    return any(each.respond_to_query.query_id == QUERY_WITHOUT_A_TASK for each in completion.successful.commands)


async def _is_a_finished_task(client: Client, execution: WorkflowExecution, event_id: int) -> bool:
    """Whether the event began a workflow task that has completed. If unsure it says no, which only costs a replay."""
    request = GetWorkflowExecutionHistoryReverseRequest(
        namespace=client.namespace, execution=execution, maximum_page_size=_NEWEST_BATCHES
    )
    try:
        answer = await client.workflow_service.get_workflow_execution_history_reverse(request, timeout=_TIMEOUT)
    except RPCError:
        return False
    return any(
        event.workflow_task_completed_event_attributes.started_event_id == event_id for event in answer.history.events
    )
