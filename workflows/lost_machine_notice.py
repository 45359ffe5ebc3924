"""A workflow that waits for a lost machine to return, and then tells it to let go of a run."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from takeback.contract import names
from takeback.contract.json_type import Json

LONGEST_WAIT = timedelta(days=30)


@workflow.defn(name=names.LOST_MACHINE_WORKFLOW)
class LostMachineNoticeWorkflow:
    @workflow.run
    async def run(self, order: Json) -> None:
        await workflow.execute_activity(
            names.LEAVE_ACTIVITY,
            order,
            task_queue=order["queue"],
            schedule_to_close_timeout=LONGEST_WAIT,
            heartbeat_timeout=timedelta(seconds=10),
            retry_policy=RetryPolicy(maximum_interval=timedelta(minutes=10)),
        )
