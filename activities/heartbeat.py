"""Runs blocking work in an activity with heartbeats, so that Temporal can tell slow work from a dead worker."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from temporalio import activity
from temporalio.exceptions import ApplicationError

from takeback.contract.errors import TakebackError, explain
from takeback.contract.text import clean

T = TypeVar("T")

HEARTBEAT_INTERVAL = 0.5
_WORTH_RETRYING = ("workspace_busy", "not_here")
"""The errors that are retried. With `not_here`, the next attempt may go to the worker that has the data."""


async def in_thread(work: Callable[[], T]) -> T:
    running = asyncio.ensure_future(asyncio.to_thread(work))
    while not (await asyncio.wait([running], timeout=HEARTBEAT_INTERVAL))[0]:
        activity.heartbeat()
    try:
        return running.result()
    except (TakebackError, OSError) as error:
        cause = explain(error)
        raise ApplicationError(
            clean(cause.reason), type=cause.code, non_retryable=cause.code not in _WORTH_RETRYING
        ) from None
