"""What a worker takes from a server that anybody can write to."""

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.bridge.proto.activity_task import ActivityTask
from temporalio.bridge.proto.workflow_activation import WorkflowActivation
from temporalio.converter import ActivitySerializationContext, WorkflowSerializationContext

from takeback.worker.connection.encryption import Encryption
from takeback.worker.connection.keys import Keys
from takeback.worker.connection.unsigned_tasks import REFUSED, TaskScreen
from takeback.worker.isolation.server_key import ServerKey

BEFORE, SINCE, AFTER = 10, 20, 30
KEYS, OTHER_KEYS = (Keys().with_server_key(ServerKey(bytes([byte]) * 32, SINCE)) for byte in (1, 2))
PLAIN = Payload(metadata={"encoding": b"json/plain"}, data=b"{}")


async def encrypted_for(workflow_id, activity=None, keys=KEYS):
    context = WorkflowSerializationContext("default", workflow_id)
    if activity:
        context = ActivitySerializationContext("default", None, activity, None, workflow_id, None, False)
    return (await Encryption(keys).with_context(context).encode([PLAIN]))[0]


@pytest.fixture
def jobs_left():
    """Of a workflow called `night`, which began before there was a key."""
    screen = TaskScreen(KEYS, SINCE)

    def check(*jobs, at=AFTER):
        activation = WorkflowActivation(run_id="1", timestamp={"seconds": at}, jobs=jobs)
        screen.check_activation(activation)
        return list(activation.jobs)

    start = {"workflow_id": "night", "workflow_type": "Old", "arguments": [PLAIN], "start_time": {"seconds": BEFORE}}
    assert check({"initialize_workflow": start})[0].initialize_workflow.workflow_type == "Old"
    return check


async def test_a_request_counts_once_and_only_if_it_was_encrypted_for_that_run(jobs_left):
    def counts(*payloads, at=AFTER):
        return bool(jobs_left({"signal_workflow": {"signal_name": "recovery.close", "input": payloads}}, at=at))

    own, relabelled = await encrypted_for("night"), await encrypted_for("day")
    assert not counts(relabelled)
    relabelled.metadata.update(own.metadata)
    others = [relabelled, PLAIN, await encrypted_for("night", "close"), await encrypted_for("night", keys=OTHER_KEYS)]
    assert not any(map(counts, others)) and not counts()
    assert (counts(own), counts(own)) == (True, False)
    assert counts(PLAIN, at=BEFORE) and counts(at=BEFORE), "an old history replays as it was"


async def test_a_plain_result_fails_its_activity(jobs_left):
    def status(payload):
        (job,) = jobs_left({"resolve_activity": {"result": {"completed": {"result": payload}}}})
        return job.resolve_activity.result.WhichOneof("status")

    assert (status(PLAIN), status(await encrypted_for("night", "revert"))) == ("failed", "completed")


async def test_an_activity_runs_only_with_an_input_that_was_encrypted_for_it():
    def runs(payload, at=AFTER):
        start = {"workflow_execution": {"workflow_id": "night"}, "scheduled_time": {"seconds": at}}
        task = ActivityTask(start={**start, "activity_type": "close", "input": [payload]})
        TaskScreen(KEYS, SINCE).check_activity(task)
        return task.start.activity_type != REFUSED

    assert runs(await encrypted_for("night", "close")) and runs(PLAIN, at=BEFORE)
    assert not any(map(runs, [PLAIN, await encrypted_for("night", "watch"), await encrypted_for("day", "close")]))
