"""Holds the child workflows that are runs of their own for as long as their parent is held."""

from collections.abc import Callable
from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import FailureError

from takeback.contract import names
from takeback.interceptors.steps.child import ChildStep
from takeback.workflows.hosts import compensation
from takeback.workflows.sdk.waiting import until


class ChildRuns:
    def __init__(self, holds: Callable[[], bool]) -> None:
        self._holds = holds
        self._steps: list[ChildStep] = []

    def watch(self, step: ChildStep) -> None:
        if step.tool.effect == "run":
            self._steps = [*(other for other in self._steps if other.inner or not other.delivery.done()), step]

    @property
    def are_told(self) -> bool:
        """Whether every running child knows if its parent is held."""
        return not any(
            step.inner and (step.child is None or step.told_to_hold != self._holds()) for step in self._steps
        )

    def _next_to_signal(self) -> ChildStep | None:
        return next((step for step in self._steps if step.child and step.told_to_hold != self._holds()), None)

    async def follow(self) -> None:
        while True:
            await until(lambda: self._steps and self._next_to_signal())
            step = self._next_to_signal()
            assert step and step.child
            holds = not step.told_to_hold
            with suppress(FailureError):  # It has just ended.
                await step.child.signal(names.PARENT_HOLDS_SIGNAL, {"holds": holds})
            step.told_to_hold = holds

    async def still_at_work(self, deadline: float) -> list[ChildStep]:
        """Wait for the children's steps to end, and return the children that have one at the deadline."""
        busy = []
        for step in [step for step in self._steps if step.inner]:
            with suppress(FailureError):
                if await compensation.ask_child(step.record, deadline - workflow.time()):
                    continue
            busy.append(step)
        return busy
