"""Wait for a condition by polling it, up to a timeout."""

import time
from collections.abc import Callable


def wait_until(condition: Callable[[], object], timeout: float, interval: float = 0.02) -> bool:
    """Return whether the condition came true within the timeout. It is checked at least once."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(interval)
    return True


async def wait_until_async(condition: Callable[[], object], timeout: float, interval: float = 0.02) -> bool:
    """Do as `wait_until`, without blocking the event loop between checks."""
    import asyncio  # Hooks and supervisors use this module, and start faster without it.

    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() >= deadline:
            return False
        await asyncio.sleep(interval)
    return True
