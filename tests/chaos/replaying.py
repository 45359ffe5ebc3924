"""A history that does not replay leaves its run dead, but only once a worker meets it. So each is tried."""

from functools import cache

from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from takeback import RecoveryPlugin
from takeback.contract import names
from takeback.workflows.run import RunWorkflow


@cache
def _replayer(is_a_homes, workflows):
    own = {"workflows": [RunWorkflow]} if is_a_homes else {"workflows": workflows, "plugins": [RecoveryPlugin()]}
    return Replayer(**own, workflow_runner=UnsandboxedWorkflowRunner())


async def failure_of(history, *workflows):
    kind = history.events[0].workflow_execution_started_event_attributes.workflow_type.name
    replayer = _replayer(kind == names.RUN_WORKFLOW, workflows)
    return (await replayer.replay_workflow(history, raise_on_replay_failure=False)).replay_failure
