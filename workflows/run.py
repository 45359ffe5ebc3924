"""The workflow of a supervised or attached run."""

import asyncio

from temporalio import workflow

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.model.state import RunState, Setup
from takeback.contract.plugin.carryover import decompress
from takeback.contract.rules import revival
from takeback.contract.run import Run
from takeback.workflows.hosts.store_host import StoreHost
from takeback.workflows.hosts.team import TeamHost
from takeback.workflows.recovery import Recovery
from takeback.workflows.sdk.waiting import now


@workflow.defn(name=names.RUN_WORKFLOW)
class RunWorkflow:
    @workflow.init
    def __init__(self, start: Json) -> None:
        """Build the run from `start`: the `setup` of a new one, or the `state` of one that continues.

        With `revived`, it replaces a workflow that was terminated or lost. That key holds the packed `SavedRun`, if
        any.
        """
        order = None
        if start.get("revived"):
            saved = revival.SavedRun.model_validate_json(decompress(start["revived"]))
            run = Run(saved.state)
            order = saved.order
        elif "state" in start:
            run = Run(RunState.model_validate(start["state"]))
        else:
            run = Run.start(Setup.model_validate(start["setup"]), now())
        host = (TeamHost if run.state.setup.placed else StoreHost)(run.state)
        self._recovery = Recovery(run, host)
        self._recovery.requeue(start.get("letters", []))  # The queued requests' stored key.
        if "revived" in start:
            revival.revive(run.state, now())
            host.note_log_grew()
            self._recovery.resume_order(order)

    @workflow.run
    async def run(self, start: Json) -> Json:
        state = self._recovery.run.state
        await self._recovery.serve(continue_as_new=True)
        if not state.closed:
            workflow.continue_as_new({"state": state.wire(), "letters": self._recovery.unanswered_requests()})
        if workflow.cancellation_reason() is not None:
            raise asyncio.CancelledError
        return self._recovery.status()
