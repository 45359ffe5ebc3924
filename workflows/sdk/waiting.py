"""Ways to wait in workflow code that tell a cancel from an eviction."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TypeVar, cast

from temporalio import workflow

T = TypeVar("T")


def now() -> str:
    return datetime.fromtimestamp(real_time(), UTC).isoformat()


def real_time() -> float:
    """The workflow's time, also within user's code to which `workflow.time()` repeats an earlier pass."""
    return asyncio.get_running_loop().time()


def raise_if_evicted() -> None:
    """Raise if the worker is dropping the workflow from its cache.

    Every task then seems cancelled, although nothing is.
    """
    workflow.random()


async def until(condition: Callable[[], object], timeout: float | None = None) -> bool:
    """Wait for a condition, and return whether it held in time.

    Only a cancel of this very task ends the wait, not one of the workflow.
    """
    deadline = None if timeout is None else workflow.time() + timeout
    while not condition():
        left = None if deadline is None else deadline - workflow.time()
        if left is not None and left <= 0:
            return False
        try:
            await workflow.wait_condition(cast("Callable[[], bool]", condition), timeout=left)
        except TimeoutError:
            return bool(condition())
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
    return True


async def yield_until(condition: Callable[[], object]) -> None:
    """Wait for a condition, but let other tasks run first even if it holds already.

    One of them may have made it false again.
    """
    try:
        await workflow.wait_condition(cast("Callable[[], bool]", condition))
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise


async def shield_from_cancel(task: "asyncio.Task[T]") -> T:
    """Await a workflow's main task, without passing the workflow's cancel on to it.

    The task learns of a cancel from `workflow.cancellation_reason()`.
    """
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            raise_if_evicted()
            uncancel()
    return task.result()


def uncancel() -> None:
    task = asyncio.current_task()
    while task and task.cancelling():
        task.uncancel()


async def yield_to_others() -> None:
    """Let every task run that can."""
    for _ in range(2):  # The first wait ends together with all others whose condition holds.
        await yield_until(lambda: True)


async def end_workflow_task() -> None:
    """End the workflow task, so that the server takes what it has done, and hands over the signals that wait."""
    await workflow.sleep(0.001)
