"""Waiting in an activity that is meant to land after its timeout."""

import asyncio

from temporalio import activity


async def outlast_timeout(is_over):
    """Five seconds after its timeout the SDK cancels an activity, which a slow test would let happen."""
    while not (is_over() or activity.is_worker_shutdown()):
        try:
            await asyncio.sleep(0.02)
        except asyncio.CancelledError:
            if not has_timed_out():
                raise


def has_timed_out():
    details = activity.cancellation_details()
    return details is not None and details.timed_out and not activity.is_worker_shutdown()
