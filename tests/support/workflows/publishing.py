"""A workflow whose steps write the same object."""

from datetime import timedelta

from temporalio import workflow

from takeback import recoverable


@recoverable()
@workflow.defn
class Publishing:
    @workflow.run
    async def run(self) -> None:
        for text in "first", "second":
            await workflow.execute_activity("publish", text, start_to_close_timeout=timedelta(seconds=60))
