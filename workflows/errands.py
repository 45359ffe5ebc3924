"""The plugin's own local activities. They run in whichever worker runs the workflow, and need no other."""

from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy

from takeback.contract.models import Json


async def errand(name: str, argument: object, attempts: int = 5, timeout: float = 30) -> Any:
    policy = RetryPolicy(initial_interval=timedelta(milliseconds=500), maximum_attempts=attempts)
    return await workflow.execute_local_activity(
        name, argument, start_to_close_timeout=timedelta(seconds=timeout), retry_policy=policy
    )


async def slow_errand(name: str, question: Json, patience: float) -> Any:
    """One that answers None until it is done. So does this, once the time is up."""
    question = {**question, "asked": workflow.info().get_current_history_length()}
    deadline, pause = workflow.time() + patience, 0.1
    while (answer := await errand(name, question)) is None and workflow.time() < deadline:
        await workflow.sleep(pause)
        pause = min(pause * 1.5, 60)
    return answer
