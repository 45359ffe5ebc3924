"""Take a movable run from a machine that is gone, and leave one that another has taken."""

import os
import shutil
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.text import clean
from takeback.effects.revert.found_databases import leave_behind
from takeback.effects.tracking.workspace import Workspace
from takeback.store import machine_id
from takeback.store.blobs.store import Blobs
from takeback.store.closing import close_in_store
from takeback.store.runs.local_lease import RENEW_EVERY, LocalLease
from takeback.store.runs.log import LOCAL, LogState
from takeback.store.runs.stored_run import StoredRun
from takeback.store.shared.bucket import Bucket
from takeback.store.shared.download import download
from takeback.store.shared.lease import Lease, LeaseRecord
from takeback.store.shared.uploader import SharedRun, is_behind, renewing, terms_of
from takeback.store.snapshots.trees import Snapshot
from takeback.store.system.atomic_files import sync_folder
from takeback.store.system.file_locks import locked
from takeback.store.system.process_id import is_alive, pid_of
from takeback.supervision.failover.place_files import WorkspacePlacement
from takeback.supervision.process.launch import NO_PROCESS, Ending, record_end
from takeback.supervision.process.process_tree import ProcessTree

_OF_A_MACHINE = ("HOME", "USER", "LOGNAME", "SHELL", "HOSTNAME", "TMPDIR", "DISPLAY", "SSH_AUTH_SOCK")
_PREFIXES_OF_A_MACHINE = ("XDG_", "TAKEBACK_", "TEMPORAL_")


def take(run: StoredRun, run_id: str, bucket: Bucket, is_wanted: Callable[[], bool]) -> int:
    """Adopt a run, and return the epoch in which this machine has it. It is safe to call again at any point."""
    with adoption_lock(run) as staging:
        lease = Lease(bucket, run.key)
        found = lease.read()
        if found is None or found[0].run_id != run_id or found[0].newest_part is None:
            raise TakebackError("cannot_take", f"It is not in the shared store {bucket.url}.")
        record = found[0]
        terms = LocalLease(run.folder).terms
        is_ours = terms is not None and terms.token == record.token
        if not is_ours or is_behind(run, record):
            try:
                record = _take_from_another(run, lease, *found, staging, is_wanted)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
        shared = SharedRun.of(StoredRun(run.home, run.key))
        shared.renew()
        shared.upload()
        return record.epoch


def leave(run: StoredRun, epoch: int) -> None:
    """Close this machine's copy of a run that another has taken.

    Its effects are another machine's to revert or forget, and the files here are left as they are.
    """
    with adoption_lock(run) as staging:
        shutil.rmtree(staging, ignore_errors=True)  # A download that was cut off has the run's credentials.
        terms = LocalLease(run.folder).terms
        if terms and terms.epoch <= epoch:
            _end_processes(run.key, run.log.state())
            with run.log.transaction() as log:
                log.state.gate = "closed"
                log.state.phase = "ended"
                log.state.snapshot = None
            close_in_store(run)


@contextmanager
def adoption_lock(run: StoredRun) -> Iterator[Path]:
    """Keep the run from being adopted or left meanwhile. Yields the folder to which it is downloaded."""
    staging = run.home.store_folder("arriving") / run.key
    with locked(staging.with_suffix(".lock")):
        yield staging


def _take_from_another(
    run: StoredRun, lease: Lease, record: LeaseRecord, etag: str, staging: Path, is_wanted: Callable[[], bool]
) -> LeaseRecord:
    first_seen = time.monotonic()
    notes = staging.with_suffix(".json")
    WorkspacePlacement(run, record, notes).check()
    lease.bucket.probe()
    _watch(lease, record, etag, first_seen, is_wanted)
    shutil.rmtree(staging, ignore_errors=True)
    digests = download(lease, record, run.home, staging)
    staged = StoredRun(run.home, run.key, staging)
    placement = WorkspacePlacement(run, record, notes)
    state = staged.log.state()
    # A later snapshot may have changes of the open action, which would then be taken for a person's.
    files = state.snapshot if state.snapshot and not state.lent else record.files
    placement.check()
    placement.check_services(staged)
    with Blobs(staged.home) as blobs:
        snapshot = Snapshot.load(blobs, files) if files else Snapshot(blobs, {})
        placement.check_what_is_tracked(blobs, Workspace(staged).scope, snapshot, staged.spec.repositories)
    mine = replace(record, epoch=record.epoch + 1, token=os.urandom(16).hex())
    if not (is_wanted() and lease.take(mine, etag)):
        raise _held(record)
    with renewing(lease, mine.token, mine.length):
        _end_processes(run.key, run.log.state())
        if placement.is_same_host:
            _end_processes(run.key, state)
        with Blobs(staged.home) as blobs:
            notices = [] if placement.is_in_place else placement.rebuild(blobs)
        run = _install(staged, run)
        shared = SharedRun(run, lease.bucket, terms_of(lease.bucket, mine))
        shared.note_all_uploaded(record, digests)
        _continue_here(run, record, placement, notices)
        run.register()
        shared.local_lease.begin(shared.terms)
    return mine


def _watch(lease: Lease, record: LeaseRecord, etag: str, first_seen: float, is_wanted: Callable[[], bool]) -> None:
    """Wait for the lease to lapse.

    It has once it has stayed the same for its whole length, by this machine's clock alone.
    """
    while (left := first_seen + record.length - time.monotonic()) > 0:
        time.sleep(min(left, record.length * RENEW_EVERY))
        if not is_wanted() or (found := lease.read()) is None or found[1] != etag:
            raise _held(record)


def _held(record: LeaseRecord) -> TakebackError:
    return TakebackError("lease_held", f"{record.holder['name']} still renews its lease, so no other worker takes it.")


def _end_processes(key: str, state: LogState) -> None:
    """Kill the run's old processes. If the two homes share a host, they may only be frozen."""
    ProcessTree(key, state).end(signal.SIGKILL)
    for process in (state.supervisor, state.guard):
        with suppress(ProcessLookupError, PermissionError):
            if process and is_alive(process):
                os.kill(pid_of(process), signal.SIGKILL)


def _install(staged: StoredRun, run: StoredRun) -> StoredRun:
    with suppress(FileNotFoundError):  # From an earlier stay on this machine. No bucket has it.
        (run.folder / LOCAL).rename(staged.folder / LOCAL)
    shutil.rmtree(run.folder, ignore_errors=True)
    staged.folder.rename(run.folder)
    sync_folder(run.folder.parent)
    return StoredRun(run.home, run.key)


def _continue_here(run: StoredRun, left: LeaseRecord, placement: WorkspacePlacement, notices: list[str]) -> None:
    if not placement.is_same_host:
        run.replace_spec(replace(run.spec, environment=_environment_here(run.spec.environment)))
    workspace = Workspace(run)
    name = left.holder["name"]
    if placement.is_in_place:
        # Changes after the old holder must have stopped may be a person's.
        (run.folder / "alive").touch(0o600)
        os.utime(run.folder / "alive", (left.renewed_at + left.length,) * 2)
    else:
        workspace.adopt_rebuilt_folder()
    with run.log.transaction() as log:
        state = log.state
        state.epoch = left.epoch + 1
        state.supervisor = None
        state.process = None
        state.guard = None
        state.effects = state.effects and dict.fromkeys(state.effects, NO_PROCESS)
        log.add("relocated", machine=machine_id.own_name(), left=name, rebuilt=not placement.is_in_place)
        for text in notices:
            log.add("noticed", text=clean(text))
        leave_behind(workspace, log, name)
        message = f"The run's machine, {name}, was lost, so how the launch ended is unknown."
        ending = Ending("failed", None, message, dispatched=state.phase != "claimed", trouble={"kind": "lost"})
        record_end(workspace, log, ending)
        state.lent = []


def _environment_here(given: dict[str, str]) -> dict[str, str]:
    def is_of_a_machine(name: str) -> bool:
        return name in _OF_A_MACHINE or name.startswith(_PREFIXES_OF_A_MACHINE)

    own = {name: value for name, value in os.environ.items() if is_of_a_machine(name)}
    own.pop(names.SERVICE_VARIABLE, None)
    path = os.pathsep.join(filter(None, (given.get("PATH"), os.environ.get("PATH"))))
    return {name: value for name, value in given.items() if not is_of_a_machine(name)} | own | {"PATH": path}
