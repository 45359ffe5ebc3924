"""Keeping an attempt to watch a run's log alive with few heartbeats, because Temporal Cloud bills each.

Temporal then takes as long to miss a worker. So each attempt leaves its task token in the home, and the home's next
worker fails it at once.
"""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from takeback.activities.workflow_lookup import CALL_TIMEOUT
from takeback.store.home import Home
from takeback.store.system.atomic_files import make_folder

_MAY_BE_LATE_BY = 5.0
_RESULT_ARRIVES_WITHIN = 60.0


class SparseHeartbeat:
    def __init__(self) -> None:
        timeout = activity.info().heartbeat_timeout
        self._every = timeout.total_seconds() - _MAY_BE_LATE_BY if timeout else 0.0
        self._last = time.monotonic()

    def beat_if_due(self) -> None:
        if time.monotonic() - self._last >= self._every:
            self._last = time.monotonic()
            activity.heartbeat()


def note_watch(home: Home, key: str) -> None:
    """Note the current attempt for the next worker. If that fails, the attempt is left to its timeout."""
    with suppress(OSError):
        (make_folder(_folder(home)) / key).write_bytes(activity.info().task_token)


def forget_watch_soon(home: Home, key: str) -> None:
    """Not at once, since the worker may die before Temporal has the attempt's result."""
    with suppress(OSError):
        path, token = _folder(home) / key, activity.info().task_token
        asyncio.get_running_loop().call_later(_RESULT_ARRIVES_WITHIN, _forget, path, token)


def watches_left_in(home: Home) -> dict[Path, bytes]:
    """The attempts of the home's last worker. Call it before this one starts any."""
    with suppress(OSError):
        return {path: path.read_bytes() for path in _folder(home).iterdir()}
    return {}


async def fail_watches(client: Client, left: dict[Path, bytes]) -> None:
    """Have Temporal start these attempts again now. A token names one attempt, so no later one is touched."""
    error = ApplicationError("The worker that watched the run's log has ended.")
    for path, token in left.items():
        with suppress(RPCError, ValueError):  # It is over already, or its token was cut short.
            await client.get_async_activity_handle(task_token=token).fail(error, rpc_timeout=CALL_TIMEOUT)
        _forget(path, token)


def _folder(home: Home) -> Path:
    return home.services / "watches"


def _forget(path: Path, token: bytes) -> None:
    with suppress(OSError):
        if path.read_bytes() == token:
            path.unlink()
