"""Renews the lease and uploads to the bucket around each activity of a movable run. It leaves other runs alone."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.effects.tracking.workspace import Workspace
from takeback.store.runs.local_lease import STOP_AFTER, LocalLease
from takeback.store.runs.stored_run import StoredRun
from takeback.store.system.atomic_files import after_each_write, write_file

if TYPE_CHECKING:
    from takeback.store.shared.uploader import SharedRun

_NEED_NO_LEASE = (
    names.READ_ACTIVITY,
    names.INSPECT_ACTIVITY,
    names.SEARCH_ACTIVITY,
    names.LOAD_SEGMENT_ACTIVITY,
    names.STOP_ACTIVITY,
    names.HOLD_ACTIVITY,
)
"""These activities only read, or keep the agent from acting."""


def shared_run(run: StoredRun) -> "SharedRun | None":
    if LocalLease(run.folder).terms is None:
        return None
    if run.log.state().gate == "closed":
        raise TakebackError(names.MOVED_AWAY, "The run has left this machine.")
    from takeback.store.shared.uploader import SharedRun

    return SharedRun.of(run)


def upload(run: StoredRun) -> None:
    """Upload a movable run. Call it after reading the log: no history may know more than the bucket does."""
    if shared := shared_run(run):
        shared.upload()


@contextmanager
def under_lease(run: StoredRun, activity: str) -> Iterator[None]:
    """Hold a movable run's lease while an activity works, and upload what it writes."""
    shared = None if activity in _NEED_NO_LEASE else shared_run(run)
    if shared is None:
        yield
        return
    if activity == names.CLOSE_ACTIVITY:
        yield
        return shared.purge()
    from takeback.store.shared.uploader import renewing

    shared.renew()
    is_revert = activity in names.REVERT_ACTIVITIES
    with renewing(shared.lease, shared.terms.token, shared.terms.lease):
        if is_revert:
            write_file(shared.local_lease.reverting, b"")
        with after_each_write(_write_ahead(run, shared, is_revert)):
            yield
        if activity != names.DELIVER_ACTIVITY and shared.local_lease.reverting.exists():
            shared.upload(files=_files_now(run))
            shared.local_lease.reverting.unlink()


def _write_ahead(run: StoredRun, shared: "SharedRun", is_revert: bool) -> Callable[[Path], None]:
    """Make a callback that uploads each record that a revert or a delivery writes before it acts.

    The next machine needs those too.
    """
    from takeback.store.shared.manifest import RECORDS

    def send(path: Path) -> None:
        if not str(path).startswith(tuple(f"{run.folder}/{folder}" for folder in RECORDS)):
            return
        files = _files_now(run) if is_revert else None
        deadline = time.monotonic() + shared.terms.lease * STOP_AFTER
        while True:
            try:
                return shared.upload(files, also=path)
            except TakebackError as error:
                if error.code != names.STORE_UNREACHABLE or time.monotonic() > deadline:
                    raise
                time.sleep(0.5)

    return send


def _files_now(run: StoredRun) -> str:
    return Workspace(run).snapshot_now(run.log.state())
