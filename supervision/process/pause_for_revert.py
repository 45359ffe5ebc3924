"""Pause a live agent during a revert that it has asked for. Its processes are frozen for each write, and then go on.

So whatever changes while they are frozen is the revert's, and whatever changes at other times is theirs.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from takeback.effects.tracking import overlapping_runs
from takeback.effects.tracking.workspace import Workspace
from takeback.store.blobs.store import Blobs
from takeback.store.runs.log import LogTransaction
from takeback.store.runs.stored_run import StoredRun
from takeback.store.system.atomic_files import read_hint, write_json
from takeback.store.system.process_id import is_alive, own_id, pid_of
from takeback.supervision.process.process_tree import ProcessTree

_CONTINUED = " (continued)"


@contextmanager
def between_actions(workspace: Workspace, log: LogTransaction) -> Iterator[None]:
    """Run a block between two actions.

    The changes so far are recorded first, and an open action goes on afterwards as a new one.
    """
    state = log.state
    was_open = state.action is not None
    was_counting = state.snapshot is not None
    label = state.label
    workspace.record_changes(log)
    yield
    state.label = label
    if not was_counting:
        state.snapshot = None
    if was_open:
        workspace.begin_action(log, (label or workspace.run.spec.label).removesuffix(_CONTINUED) + _CONTINUED)


def split(workspace: Workspace, log: LogTransaction) -> None:
    with between_actions(workspace, log):
        pass


def record_so_far(workspace: Workspace, log: LogTransaction) -> None:
    """Do as `split`, but leave an open action that has changed no file as it is."""
    with Blobs(workspace.run.home) as blobs:
        changeset = workspace.changes_so_far(blobs)
    if changeset and changeset.changes:
        split(workspace, log)
    elif changeset and log.state.databases and not log.state.lent:
        workspace.databases.record_changes(log, log.state.label if log.state.action else None)


def hold(run: StoredRun) -> None:
    with run.log.transaction() as log:
        split(Workspace(run), log)


@contextmanager
def exempt_from_pause(run: StoredRun) -> Iterator[None]:
    """Keep this process from being frozen.

    It is for one that changes nothing while it waits, and that would bring a dead worker back.
    """
    marker = run.folder / "awake"
    write_json(marker, own_id(), durable=False)
    try:
        yield
    finally:
        marker.unlink(missing_ok=True)


@contextmanager
def paused(run: StoredRun) -> Iterator[None]:
    """Freeze the agent, and record its changes so far. Follow it with `unpause`, whatever happens."""
    workspace = Workspace(run)
    # The lock is taken first, so that no process is frozen while it holds it.
    with run.log.transaction() as log:
        if log.state.phase == "running":
            awake = read_hint(run.folder / "awake")
            ProcessTree(run.key, log.state).freeze(but=pid_of(awake) if is_alive(awake) else None)
            if not log.state.lent:  # Otherwise an earlier attempt has begun to write.
                record_so_far(workspace, log)
                log.state.lent = workspace.covered(log.state)
    yield


def unpause(run: StoredRun) -> None:
    """Thaw the agent, and count its changes from what the revert has left."""
    workspace = Workspace(run)
    try:
        with run.log.transaction() as log:
            state = log.state
            if state.lent and state.phase == "running":
                if state.snapshot:
                    workspace.start_counting(log)
                    state.baseline = state.baseline and state.snapshot
                overlapping_runs.stop_counting_elsewhere(
                    workspace, state
                )  # The revert has given back what the agent still works in.
            state.lent = []
    finally:
        if (state := run.log.state()).gate == "open":
            ProcessTree(run.key, state).thaw()
