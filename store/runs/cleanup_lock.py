"""Telling others that a run is being closed or collected. The mark lapses with the process that holds it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from takeback.contract.errors import TakebackError
from takeback.contract.text import printable
from takeback.store.runs.stored_run import StoredRun
from takeback.store.system.atomic_files import locked, open_private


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
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(fd)
    return False


def refuse_if_cleaning(run: StoredRun, run_id: str | None = None) -> None:
    """Or if it has been deleted. Its `run_id` is needed unless its spec has been read before."""
    if is_being_cleaned(run):
        raise in_progress(run_id or run.spec.run_id)
    if not (run.folder / "spec.json").exists():
        raise deleted(run_id or run.spec.run_id)


@contextmanager
def held_off(run: StoredRun) -> Iterator[None]:
    """A cleanup that has begun wins. One that comes later waits."""
    with ExitStack() as stack:
        try:
            stack.enter_context(lock_in(run, "cleanup.lock", fcntl.LOCK_SH | fcntl.LOCK_NB))
        except BlockingIOError:
            raise in_progress(run.spec.run_id) from None
        yield


@contextmanager
def lock_in(run: StoredRun, name: str, how: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Unlike `locked`, it never brings back the folder of a run that was deleted."""
    run_id = run.spec.run_id
    try:
        fd = open_private(run.folder / name, os.O_RDWR)
    except FileNotFoundError:
        raise deleted(run_id) from None
    try:
        fcntl.flock(fd, how)
        if not (run.folder / "spec.json").exists():
            raise deleted(run_id)
        yield
    finally:
        os.close(fd)


def in_progress(run_id: str) -> TakebackError:
    return TakebackError("cleanup_in_progress", printable(f"Run {run_id} is being cleaned up."))


def deleted(run_id: str) -> TakebackError:
    return TakebackError("run_deleted", printable(f"Run {run_id} has been deleted."))
