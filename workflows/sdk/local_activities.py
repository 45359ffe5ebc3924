"""Calls the plugin's own activities. As local activities they run in the workflow's worker, and need no other."""

from contextvars import ContextVar
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy

from takeback.contract import names
from takeback.contract.json_type import Json

TIMEOUT = timedelta(seconds=10)
UNTIL_DONE = 0
"""Unlimited attempts, for an activity that changes nothing, and without which the run cannot go on."""

_are_local: ContextVar[bool] = ContextVar("takeback.activities_are_local", default=True)


def choose_local_or_regular() -> None:
    """Choose between local and regular activities for this history.

    Call it once, at the top of the task from which all calls descend. A worker with no workflow cache drops a local
    activity whenever another workflow's task comes, and the workflow then stalls until its task times out. So a history
    that begins on such a worker uses regular activities.
    """
    uncached = names.UNCACHED_WORKER in workflow.extern_functions()
    _are_local.set(not ((uncached or workflow.unsafe.is_replaying()) and workflow.patched(names.UNCACHED_PATCH)))


def are_local() -> bool:
    return _are_local.get()


async def run_plugin_activity(name: str, argument: object, attempts: int = 5) -> Any:
    policy = RetryPolicy(timedelta(milliseconds=500), maximum_interval=timedelta(seconds=30), maximum_attempts=attempts)
    execute: Any = workflow.execute_local_activity if _are_local.get() else workflow.execute_activity
    return await execute(name, argument, start_to_close_timeout=TIMEOUT, retry_policy=policy)


async def poll_plugin_activity(name: str, question: Json, timeout: float, attempts: int = 5) -> Any:
    """Repeat an activity until it returns something other than None. Returns None after `timeout`."""
    question = {**question, "asked": workflow.info().get_current_history_length()}
    deadline = workflow.time() + timeout
    pause = 0.1
    while (answer := await run_plugin_activity(name, question, attempts)) is None and workflow.time() < deadline:
        await workflow.sleep(pause)
        pause = min(pause * 1.5, 60)
    return answer
