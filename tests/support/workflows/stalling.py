"""Workflows for a worker that stalls, as a frozen one does."""

from datetime import timedelta

from temporalio import activity, workflow

from takeback import irreversible, recoverable

stalls, sent = [], []


@recoverable
@workflow.defn
class Stalling:
    """It stalls once, until Temporal's deadlock detector interrupts it."""

    @workflow.run
    async def run(self) -> str:
        await workflow.sleep(0.01)
        stalls.append(True)
        while len(stalls) == 1:
            pass
        return "done"


@irreversible
@activity.defn
async def send() -> None:
    sent.append(True)


@recoverable
@workflow.defn
class Sending:
    @workflow.run
    async def run(self) -> None:
        await workflow.execute_activity(send, start_to_close_timeout=timedelta(seconds=1))
