"""Refusing tasks that were not made with the server's key, on a server to which anybody can write.

Tasks are changed as they arrive, before any payload is decoded. Each rule depends only on the task's payloads and its
time, so a replay leaves out the same things.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta

from google.protobuf.timestamp_pb2 import Timestamp
from temporalio.api.common.v1 import Payload
from temporalio.service import RPCError
from temporalio.worker import Worker

from takeback.contract import names
from takeback.worker.connection.encryption import Encryption, nonce_of, recipient
from takeback.worker.connection.keys import Keys
from takeback.workflows.sdk.internals import Activation, ActivationJob, ActivityTask, Bridge

REFUSED = "(refused: it was not encrypted with this server's key. See `takeback up`)"
"""In place of a name. The SDK finds nothing of that name, and quotes it in its error."""

_TERMINATED = "It was reset, or started without this server's key. See `takeback up`."
_TIMEOUT = timedelta(seconds=2)
_logger = logging.getLogger(__name__)


@dataclass
class _Workflow:
    id: str
    seen: set[bytes] = field(default_factory=set)
    """The nonce of each signal's and update's payload. Anybody can copy one from the history, and send it again."""
    is_refused: bool = False
    """It was started without the key, or reset. A reset has it forget what it did, and take old requests again."""


class TaskScreen:
    """Checks each task that a worker receives, and changes or drops what the key's owner did not send."""

    def __init__(self, keys: Keys, since: float) -> None:
        self._encryption, self._since = Encryption(keys), since
        self._workflows: dict[str, _Workflow] = {}

    def check_activity(self, task: ActivityTask) -> None:
        start = task.start
        if not task.HasField("start") or start.is_local or not self._is_recent(start.scheduled_time):
            return
        if not self._are_genuine(start.input, recipient(start.workflow_execution.workflow_id, start.activity_type)):
            start.activity_type = REFUSED

    def check_activation(self, activation: Activation) -> str | None:
        """Screen an activation's jobs. Returns the id of its workflow if that has to be terminated."""
        for job in activation.jobs:
            if job.HasField("initialize_workflow"):
                self._workflows[activation.run_id] = _Workflow(job.initialize_workflow.workflow_id)
            elif job.HasField("remove_from_cache"):
                self._workflows.pop(activation.run_id, None)
        workflow = self._workflows.get(activation.run_id)
        if workflow is None or not self._is_recent(activation.timestamp):
            return None
        workflow.is_refused |= any(job.HasField("update_random_seed") for job in activation.jobs)
        for job in list(activation.jobs):
            if not self._admit(job, workflow):
                activation.jobs.remove(job)
                if not (activation.is_replaying or workflow.is_refused):
                    _logger.warning("A signal to %r was ignored %s.", workflow.id, REFUSED)
        return workflow.id if workflow.is_refused else None

    def _admit(self, job: ActivationJob, workflow: _Workflow) -> bool:
        """Whether to keep a job. One that is kept and is not genuine is turned into a failure."""
        kind = job.WhichOneof("variant")
        if workflow.is_refused and kind not in ("initialize_workflow", "query_workflow"):
            return False
        match kind:
            case "signal_workflow":
                return self._is_owners(job.signal_workflow.signal_name, job.signal_workflow.input, workflow)
            case "do_update":
                if not self._is_owners(job.do_update.name, job.do_update.input, workflow):
                    job.do_update.name = REFUSED
                    del job.do_update.input[:]
            case "initialize_workflow":
                start = job.initialize_workflow
                is_recent = self._is_recent(start.start_time)
                workflow.is_refused |= is_recent and not self._are_genuine(start.arguments, recipient(workflow.id))
                if workflow.is_refused:
                    start.workflow_type = REFUSED
            case "resolve_activity" if not job.resolve_activity.is_local:
                result = job.resolve_activity.result
                if result.HasField("completed") and self._encryption.recipient_of(result.completed.result) is None:
                    result.failed.failure.message = f"An activity's result was ignored {REFUSED}."
                    result.failed.failure.application_failure_info.type = "refused"
        return True

    def _is_owners(self, name: str, payloads: Sequence[Payload], workflow: _Workflow) -> bool:
        if not payloads:
            return name not in names.COMMAND_BY_HANDLER
        nonce = nonce_of(payloads[0])
        if nonce in workflow.seen or not self._are_genuine(payloads, recipient(workflow.id)):
            return False
        workflow.seen.add(nonce)
        return True

    def _are_genuine(self, payloads: Sequence[Payload], meant_for: bytes) -> bool:
        return all(self._encryption.recipient_of(payload) == meant_for for payload in payloads)

    def _is_recent(self, time: Timestamp) -> bool:
        return time.ToNanoseconds() / 1e9 >= self._since


def screen_tasks(worker: Worker, keys: Keys) -> None:
    """Screen a worker's tasks, if its server is protected by a key. Call it before the worker runs."""
    if keys.required_since is None:
        return
    screen, bridge = TaskScreen(keys, keys.required_since), Bridge(worker)

    async def check_activation(activation: Activation) -> None:
        if workflow_id := screen.check_activation(activation):
            with suppress(RPCError):  # It has ended already.
                handle = worker.client.get_workflow_handle(workflow_id, run_id=activation.run_id)
                await handle.terminate(reason=_TERMINATED, rpc_timeout=_TIMEOUT)

    async def check_activity(task: ActivityTask) -> None:
        screen.check_activity(task)

    bridge.on_activation(check_activation)
    bridge.on_activity_task(check_activity)
