"""Closes a run in the store and removes its credentials, on its workflow's order or afterwards."""

from contextlib import suppress

from takeback.contract.errors import TakebackError, explain
from takeback.effects.base.recorder import RunRecorder
from takeback.effects.revert import reverter
from takeback.effects.tracking import protection
from takeback.store.closing import close_in_store, has_credentials
from takeback.store.home import Home
from takeback.store.maintenance.owners import STEPS, BlobOwner, owners
from takeback.store.runs.cleanup_lock import cleaning, lock_in
from takeback.store.runs.closed_marker import closed_at, note_closed
from takeback.store.runs.local_lease import LocalLease
from takeback.store.runs.stored_run import StoredRun
from takeback.store.secrets import credential_files
from takeback.store.system.atomic_files import write_file
from takeback.supervision.process import control

_PURGED = "purged"
"""In a movable run's `shared/`: this machine has nothing more to delete from the bucket."""


def close(run: StoredRun) -> None:
    """Close a run that is on this machine. Its credentials go also if its log is damaged, or the disk is full."""
    try:
        with suppress(OSError, TakebackError):
            protection.migrate_to_project(run)
        end_recording(run)
    finally:
        with cleaning(run):
            try:
                reverter.forget_all(RunRecorder(run))
            finally:
                close_in_store(run)


def close_late(run: StoredRun, since: float) -> None:
    """Close a run that Temporal calls closed, although this machine never got or never finished that order."""
    if terms := LocalLease(run.folder).terms:
        from takeback.store.shared.uploader import SharedRun
        from takeback.supervision.failover import adoption

        with suppress(TakebackError):  # Now, since only the run's own environment may open the bucket.
            SharedRun.of(run).purge()
        adoption.leave(run, terms.epoch)
    else:
        with lock_in(run, "orders.lock"):
            close(run)
    note_closed(run.folder, since)


def clean_up_closed(home: Home) -> list[str]:
    """Remove the credentials that closed runs and steps still have, as those of earlier releases do.

    Returns a warning for each that could not be cleaned.
    """
    warnings = []
    for owner in owners(home):
        try:
            if closed_at(owner.folder) is not None:
                _clean_up_after(owner)
        except (TakebackError, OSError) as error:
            if owner.folder.exists():
                warnings.append(f"{owner.name} is closed, but may still hold credentials. {explain(error).reason}")
    return warnings


def _clean_up_after(owner: BlobOwner) -> None:
    if owner.kind == STEPS:
        if credential_files.files_in(owner.folder) and owner.status().state == "closed":
            credential_files.remove_from(owner.folder)
    elif owner.run_id is None:
        return
    elif LocalLease(owner.folder).terms:
        _clean_up_after_movable(owner)
    elif has_credentials(owner.run) and not owner.is_at_work:
        with lock_in(owner.run, "orders.lock"):
            close(owner.run)


def end_recording(run: StoredRun) -> None:
    """Close the run's gate for good. From here on, a conversation's calls go into a new run."""
    with run.log.transaction() as log:
        was_held = log.state.gate == "held"
        log.state.gate = "closed"
        log.state.snapshot = None
        log.state.hooked = None  # So that no conversation opens it again.
    if was_held:
        control.release(run)


def _clean_up_after_movable(owner: BlobOwner) -> None:
    purged = LocalLease(owner.folder).folder / _PURGED
    if purged.exists():
        return
    from takeback.store.shared.uploader import SharedRun
    from takeback.supervision.failover import adoption

    run = owner.run
    with adoption.adoption_lock(run):
        if owner.status().state != "closed":  # It had only left, and has come back.
            return
        close_in_store(run)
        with suppress(TakebackError):  # The bucket is out of reach, so the next round tries again.
            shared = SharedRun.of(run)
            found = shared.lease.read()
            if found is None or found[0].token == shared.terms.token:  # Otherwise another machine has taken it.
                shared.purge()
            write_file(purged, b"")
