"""The handles that the user's code gets for its steps, in place of Temporal's own."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from temporalio import workflow

from takeback.contract.plugin import step_matching
from takeback.interceptors.steps.base import Step
from takeback.interceptors.steps.child import ChildStep
from takeback.workflows.sdk import internals
from takeback.workflows.sdk.waiting import raise_if_evicted, uncancel, until


async def _answer(steps: Sequence[Step], merge: Callable[[list[Any]], Any] | None) -> Any:
    if merge is None:
        return await steps[0].delivery
    return merge(list(await asyncio.gather(*(step.delivery for step in steps))))


def _silence_logging(handle: "asyncio.Task[Any]") -> None:
    """Keep a handle from logging when the worker stops, like Temporal's own. Its error is in the journal."""
    internals.allow_pending_at_exit(handle)
    asyncio.Task.add_done_callback(handle, lambda done: done.cancelled() or done.exception())


class ActivityHandle(workflow.ActivityHandle[Any]):
    """Passes a cancel to its steps, which decide what the code is told.

    So no cancel is lost before the handle's task has first run.
    """

    def __init__(self, steps: Sequence[Step], merge: Callable[[list[Any]], Any] | None = None) -> None:
        super().__init__(_answer(steps, merge))
        self._steps = steps
        _silence_logging(self)

    def cancel(self, msg: Any | None = None) -> bool:
        for step in self._steps:
            step.abandon(msg)
        return not all(step.delivery.done() for step in self._steps)


class ChildHandle(workflow.ChildWorkflowHandle[Any, Any]):
    def __init__(self, step: ChildStep) -> None:
        super().__init__(_answer([step], None))
        self._step = step
        _silence_logging(self)

    def add_done_callback(self, *args: Any, **options: Any) -> None:
        self._step.awaited = True
        super().add_done_callback(*args, **options)

    async def started(self) -> "ChildHandle":
        step = self._step
        try:
            await until(lambda: step.last_child or step.delivery.done() or step.is_from_journal)
        except asyncio.CancelledError as cancel:
            self.cancel(*cancel.args[:1])
            raise_if_evicted()
            if workflow.cancellation_reason() is not None or not step.host.step_log.rules.raises_failures:
                raise
            uncancel()  # As Temporal does: the child's own end tells the code of the cancel.
            return await self.started()
        if step.delivery.done() and not (step.entered and step.record.dispatched):
            await self  # Raises why it did not start.
        return self

    def cancel(self, msg: Any | None = None) -> bool:
        self._step.abandon(msg)
        return not self._step.delivery.done()

    @property
    def id(self) -> str:
        return self._step.record.child_id or self._step.input.id

    @property
    def first_execution_run_id(self) -> str | None:
        return self._step.record.child_run

    async def signal(self, signal: Any, *args: Any, **options: Any) -> None:
        step = self._step
        await until(lambda: step.host.is_open and (step.child or not step.record.running))
        if child := step.child or step.last_child:
            await child.signal(signal, *args, **options)
        elif step.record.in_doubt and not step_matching.retraces(step.host.step_log):
            await workflow.get_external_workflow_handle(self.id).signal(signal, *args, **options)
        # Else the journal answers for the child, and it has had this signal in the earlier pass.
