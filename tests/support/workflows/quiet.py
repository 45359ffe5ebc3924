"""A workflow that only waits, but for one step at each signal."""

from datetime import timedelta

from temporalio import activity, workflow

from takeback import irreversible, recoverable


@irreversible(label="Note {text}")
@activity.defn
async def note(text: str) -> None:
    return None


@recoverable
@workflow.defn
class Waiting:
    @workflow.run
    async def run(self) -> None:
        await workflow.sleep(timedelta(days=1))

    @workflow.signal
    async def take_note(self, text: str) -> None:
        await workflow.execute_activity(note, text, start_to_close_timeout=timedelta(minutes=1))
