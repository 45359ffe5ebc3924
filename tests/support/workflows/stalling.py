"""A workflow that stalls once, until Temporal's deadlock detector interrupts it, as on a frozen worker."""

from temporalio import workflow

from takeback import recoverable

stalls = []


@recoverable
@workflow.defn
class Stalling:
    @workflow.run
    async def run(self) -> str:
        await workflow.sleep(0.01)
        stalls.append(True)
        while len(stalls) == 1:
            pass
        return "done"
