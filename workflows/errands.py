"""The plugin's own local activities. They run in whichever worker runs the workflow, and need no other."""

from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy


async def errand(name: str, argument: object, attempts: int = 5, timeout: float = 30) -> Any:
    policy = RetryPolicy(initial_interval=timedelta(milliseconds=500), maximum_attempts=attempts)
    return await workflow.execute_local_activity(
        name, argument, start_to_close_timeout=timedelta(seconds=timeout), retry_policy=policy
    )
