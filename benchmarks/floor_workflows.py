"""The floor of a protected workflow: a bare one that asks Temporal for all that the plugin does, and thinks nothing."""

from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    from floor_activities import record_end, record_start
    from load_activities import book_rooms


@workflow.defn
class Trip:
    @workflow.run
    async def run(self, steps: int, waits: bool) -> None:
        await record_start()
        await book_rooms(steps, [], waits)
        await record_end()
