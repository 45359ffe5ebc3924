"""Interrupts the calls that MCP servers have in flight for a run, so that they give way to a revert.

A call may hold a lock that the revert needs, or go on writing behind it. The two are in different processes, so each
call has a file: the revert renames it to ask for the call's end, and the server removes it when all is journaled.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from takeback.store.runs.stored_run import StoredRun
from takeback.store.system.atomic_files import read_hint, write_json
from takeback.store.system.polling import wait_until
from takeback.store.system.process_id import is_alive, own_id

GRACE = 2.0
"""Seconds that a call gets to end by itself, once a revert waits for it."""
_END_TIMEOUT = 15.0
_RUNNING = ".call"
_ASKED_TO_END = ".call-ending"


@contextmanager
def in_flight(run: StoredRun) -> Iterator[Callable[[], bool]]:
    """Announce a call. What it yields tells whether a revert has asked for the call's end."""
    marker = _folder(run) / f"{run.key}.{os.urandom(8).hex()}{_RUNNING}"
    write_json(marker, own_id(), durable=False)
    try:
        yield lambda: marker.with_suffix(_ASKED_TO_END).exists() or is_alive(read_hint(_bar_of(run)))
    finally:
        marker.unlink(missing_ok=True)
        marker.with_suffix(_ASKED_TO_END).unlink(missing_ok=True)


def interrupt(run: StoredRun) -> None:
    """End the run's calls, and wait until what they did is journaled. A silent server is waited for once."""
    markers = _still_there(list(_folder(run).glob(f"{run.key}.*{_RUNNING}")), GRACE)
    for marker in markers:
        with suppress(FileNotFoundError):
            marker.rename(marker.with_suffix(_ASKED_TO_END))
    _still_there([marker.with_suffix(_ASKED_TO_END) for marker in markers], _END_TIMEOUT)


@contextmanager
def barred(run: StoredRun) -> Iterator[None]:
    """End the run's calls, and stop each new one at once. An agent may well repeat the call that was interrupted."""
    with suppress(OSError):  # A full disk must not stop a revert.
        write_json(_bar_of(run), own_id(), durable=False)
    try:
        interrupt(run)
        yield
    finally:
        _bar_of(run).unlink(missing_ok=True)


def _bar_of(run: StoredRun) -> Path:
    return _folder(run) / f"{run.key}.no-calls"


def _still_there(markers: list[Path], timeout: float) -> list[Path]:
    """Wait for these calls to end, and return those that have not."""

    def remaining() -> list[Path]:
        for marker in markers:
            if not is_alive(read_hint(marker)):
                marker.unlink(missing_ok=True)
        return [marker for marker in markers if marker.exists()]

    return [] if wait_until(lambda: not remaining(), timeout) else remaining()


def _folder(run: StoredRun) -> Path:
    """Return the markers' folder. It is not the run's own, which backups and the shared store copy."""
    return run.home.store_folder("locks")
