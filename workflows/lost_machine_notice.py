"""Waits for a machine that was away, to tell it that a run is no longer its own."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from takeback.contract import names
from takeback.contract.json_type import Json

PATIENCE = timedelta(days=30)


@workflow.defn(name=names.LOST_MACHINE_WORKFLOW)
class LostMachineNoticeWorkflow:
    @workflow.run
    async def run(self, order: Json) -> None:
        await workflow.execute_activity(
            names.LEAVE_ACTIVITY,
            order,
            task_queue=order["queue"],
            schedule_to_close_timeout=PATIENCE,
            heartbeat_timeout=timedelta(seconds=10),
            retry_policy=RetryPolicy(maximum_interval=timedelta(minutes=10)),
        )
