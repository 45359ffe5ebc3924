"""Keeps an attached run, which counts every edit, from recording what another run or a revert writes.

The paths that it does not count meanwhile are stored as `lent` in its log.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from takeback.contract.errors import TakebackError
from takeback.effects.agent_calls.open_calls import HookState
from takeback.effects.tracking import conversation
from takeback.effects.tracking.revert_writes import RevertWrites
from takeback.effects.tracking.workspace import Workspace
from takeback.store.path_locks import contend
from takeback.store.runs.log import LogState
from takeback.store.runs.stored_run import open_attached_runs
from takeback.store.system.process_id import identify, own_id


def stop_counting_elsewhere(writer: Workspace, state: LogState) -> None:
    """Make overlapping attached runs stop counting the writer's paths.

    Call it with the workspace's lock, before writing.
    """
    for other in _overlapping_attached(writer, state):
        with other.run.log.transaction() as log:
            if _is_part_of_a_call(state, other, log.state):
                text = (
                    f"A call started run {writer.run.spec.run_id}. Its files count here too. Its other effects do not."
                )
                log.add("noticed", text=text)
                continue
            with suppress(TakebackError):  # Its own folder has gone, which it says when it is next asked.
                other.record_changes(log)
            log.state.lent = sorted({*log.state.lent, *writer.covered(state)})
            if other.is_conversation(log.state):
                log.state.baseline = None
            elif other.run.key != writer.run.key:
                text = f"Run {writer.run.spec.run_id} has worked here too. Its changes are its own to undo."
                log.add("noticed", text=text)


def resume_counting_elsewhere(writer: Workspace, state: LogState, writes: RevertWrites | None = None) -> None:
    """Let overlapping attached runs count the writer's paths again.

    With a revert's `writes`, a conversation records what its calls have changed beside them.
    """
    for other in _overlapping_attached(writer, state):
        # After an error or a crash, that run counts its paths again when it next catches up.
        with suppress(OSError, TakebackError), other.run.log.transaction() as log:
            if not log.state.lent and other.is_conversation(log.state):
                continue
            if other.is_conversation(log.state):
                conversation.close_after_other_writer(other, log, writes)
            else:
                other.record_changes(log)
            log.state.lent = sorted({*log.state.lent} - {*writer.covered(state)})


def supersede(successor: Workspace, state: LogState) -> None:
    """Close older attached runs on the same paths, since only one may count the edits.

    They keep what they have recorded.
    """
    stop_counting_elsewhere(successor, state)
    for other in _overlapping_attached(successor, state):
        with other.run.log.transaction() as log:
            log.state.gate = "closed"
            log.state.snapshot = None
            log.state.label = None
        other.run.stop_attaching()


@contextmanager
def writing(workspace: Workspace) -> Iterator[RevertWrites]:
    """Hold a workspace for a revert, which says what it has written in what this yields."""
    state = workspace.run.log.state()
    writes = RevertWrites()
    with workspace.run.lock("revert").held([*workspace.roots(state), *(state.worktrees or ())]):
        stop_counting_elsewhere(workspace, state)
        try:
            yield writes
        except BaseException:
            resume_counting_elsewhere(workspace, state)  # Nobody knows which changes are the revert's.
            raise
        resume_counting_elsewhere(workspace, state, writes)


def has_databases_around(writer: Workspace) -> bool:
    return any(other.run.log.state().databases for other in _overlapping_attached(writer, writer.run.log.state()))


def _is_part_of_a_call(writer: LogState, other: Workspace, theirs: LogState) -> bool:
    """Whether the writer is a `takeback run` in an agent's shell call.

    That belongs to the agent's turn, whose rollback would otherwise miss it.
    """
    if not other.is_conversation(theirs) or writer.supervisor != own_id():
        return False
    import psutil

    ancestors = {identify(parent.pid) for parent in psutil.Process().parents()} - {None}
    return any(
        call.is_shell and call.outcome is None and call.agent in ancestors for call in HookState.of(theirs).calls
    )


def _overlapping_attached(writer: Workspace, state: LogState) -> list[Workspace]:
    attached = [Workspace(run) for run in open_attached_runs(writer.run.home)]
    return [other for other in attached if contend(other.roots(other.run.log.state()), writer.roots(state))]
