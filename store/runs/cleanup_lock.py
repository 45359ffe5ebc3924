"""The lock that tells others that a run is being closed or collected. It lapses with the process that holds it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from takeback.contract.errors import TakebackError
from takeback.contract.text import printable
from takeback.store.runs.stored_run import StoredRun
from takeback.store.system.atomic_files import open_private
from takeback.store.system.file_locks import lock, locked, try_lock


@contextmanager
def cleaning(run: StoredRun) -> Iterator[None]:
    with locked(run.folder / "cleanup.lock"):
        yield


def is_being_cleaned(run: StoredRun) -> bool:
    try:
        fd = os.open(run.folder / "cleanup.lock", os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        return not try_lock(fd, shared=True)
    finally:
        os.close(fd)


def refuse_if_cleaning(run: StoredRun, run_id: str | None = None) -> None:
    """Raise if the run is being cleaned up, or has been deleted.

    Its `run_id` is needed unless its spec has been read before.
    """
    if is_being_cleaned(run):
        raise in_progress(run_id or run.spec.run_id)
    _refuse_if_deleted(run, run_id)


@contextmanager
def held_off(run: StoredRun) -> Iterator[None]:
    """Keep a cleanup from starting. One that has begun wins, and one that comes later waits."""
    with _opened(run, "cleanup.lock") as fd:
        if not try_lock(fd, shared=True):
            raise in_progress(run.spec.run_id)
        _refuse_if_deleted(run)
        yield


@contextmanager
def lock_in(run: StoredRun, name: str) -> Iterator[None]:
    """Lock a file in a run's folder. Unlike `locked`, it never brings back the folder of a run that was deleted."""
    with _opened(run, name) as fd:
        lock(fd)
        _refuse_if_deleted(run)
        yield


@contextmanager
def _opened(run: StoredRun, name: str) -> Iterator[int]:
    run_id = run.spec.run_id  # The spec is read, and cached, before the folder can go.
    try:
        fd = open_private(run.folder / name, os.O_RDWR)
    except FileNotFoundError:
        raise deleted(run_id) from None
    try:
        yield fd
    finally:
        os.close(fd)


def _refuse_if_deleted(run: StoredRun, run_id: str | None = None) -> None:
    if not (run.folder / "spec.json").exists():
        raise deleted(run_id or run.spec.run_id)


def in_progress(run_id: str) -> TakebackError:
    return TakebackError("cleanup_in_progress", printable(f"Run {run_id} is being cleaned up."))


def deleted(run_id: str) -> TakebackError:
    return TakebackError("run_deleted", printable(f"Run {run_id} has been deleted."))
