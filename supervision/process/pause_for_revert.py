"""A revert that the live agent has asked for. Its processes stand still for each write, and then go on.

So whatever changes while they stand still is the revert's, and whatever changes at other times is theirs.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from takeback.effects.tracking import overlapping_runs
from takeback.effects.tracking.workspace import Workspace
from takeback.store.blobs.store import Blobs
from takeback.store.runs.log import Transaction
from takeback.store.runs.stored_run import StoredRun
from takeback.store.system.atomic_files import read_hint, write_json
from takeback.store.system.process_id import is_alive, own_id, pid_of
from takeback.supervision.process.process_tree import ProcessTree

_CONTINUED = " (continued)"


@contextmanager
def between_actions(workspace: Workspace, log: Transaction) -> Iterator[None]:
    """The changes so far are recorded first. An open action goes on afterwards, as a new one."""
    head = log.head
    was_open, was_counting, label = head.action is not None, head.snapshot is not None, head.label
    workspace.cut(log)
    yield
    head.label, head.snapshot = label, head.snapshot if was_counting else None
    if was_open:
        workspace.begin_action(log, (label or workspace.run.spec.label).removesuffix(_CONTINUED) + _CONTINUED)


def split(workspace: Workspace, log: Transaction) -> None:
    with between_actions(workspace, log):
        pass


def record_so_far(workspace: Workspace, log: Transaction) -> None:
    """As `split`, but an open action that has changed no file stays as it is."""
    with Blobs(workspace.run.home) as blobs:
        changeset = workspace.changes_so_far(blobs)
    if changeset and changeset.changes:
        split(workspace, log)
    elif changeset and log.head.databases and not log.head.lent:
        workspace.databases.cut(log, log.head.label if log.head.action else None)


def hold(run: StoredRun) -> None:
    with run.recorder.transaction() as log:
        split(Workspace(run), log)


@contextmanager
def staying_awake(run: StoredRun) -> Iterator[None]:
    """For a process that changes nothing while it waits, and that would bring a dead worker back."""
    marker = run.folder / "awake"
    write_json(marker, own_id(), durable=False)
    try:
        yield
    finally:
        marker.unlink(missing_ok=True)


@contextmanager
def standing_still(run: StoredRun) -> Iterator[None]:
    """Follow it with `wake`, whatever happens."""
    workspace = Workspace(run)
    # The lock is taken first, so that no process is frozen while it holds it.
    with run.recorder.transaction() as log:
        if log.head.phase == "running":
            awake = read_hint(run.folder / "awake")
            ProcessTree(run.key, log.head).freeze(but=pid_of(awake) if is_alive(awake) else None)
            if not log.head.lent:  # Otherwise an earlier attempt has begun to write.
                record_so_far(workspace, log)
                log.head.lent = workspace.covered(log.head)
    yield


def wake(run: StoredRun) -> None:
    """Count the agent's changes from what the revert has left."""
    workspace = Workspace(run)
    try:
        with run.recorder.transaction() as log:
            head = log.head
            if head.lent and head.phase == "running":
                if head.snapshot:
                    workspace.start_counting(log)
                    head.baseline = head.baseline and head.snapshot
                overlapping_runs.borrow(workspace, head)  # The revert has given back what the agent still works in.
            head.lent = []
    finally:
        if (head := run.recorder.head()).gate == "open":
            ProcessTree(run.key, head).thaw()
