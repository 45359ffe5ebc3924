"""Attached runs count every edit, so a run that is about to write borrows its paths from them first."""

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
    """Call with the workspace's lock, before writing."""
    for lender in _lenders(writer, state):
        with lender.run.log.transaction() as log:
            if _is_part_of_a_call(state, lender, log.state):
                text = (
                    f"A call started run {writer.run.spec.run_id}. Its files count here too. Its other effects do not."
                )
                log.add("noticed", text=text)
                continue
            with suppress(TakebackError):  # Its own folder has gone, which it says when it is next asked.
                lender.record_changes(log)
            log.state.lent = sorted({*log.state.lent, *writer.covered(state)})
            if lender.is_conversation(log.state):
                log.state.baseline = None
            elif lender.run.key != writer.run.key:
                text = f"Run {writer.run.spec.run_id} has worked here too. Its changes are its own to undo."
                log.add("noticed", text=text)


def resume_counting_elsewhere(writer: Workspace, state: LogState, writes: RevertWrites | None = None) -> None:
    """With a revert's `writes`, a conversation records what its calls have changed beside them."""
    for lender in _lenders(writer, state):
        # After an error or a crash, the lender takes its paths back when it next catches up.
        with suppress(OSError, TakebackError), lender.run.log.transaction() as log:
            if not log.state.lent and lender.is_conversation(log.state):
                continue
            if lender.is_conversation(log.state):
                conversation.close_after_other_writer(lender, log, writes)
            else:
                lender.record_changes(log)
            log.state.lent = sorted({*log.state.lent} - {*writer.covered(state)})


def supersede(successor: Workspace, state: LogState) -> None:
    """Only one attached run counts the edits to a path. Older ones keep what they have recorded."""
    stop_counting_elsewhere(successor, state)
    for lender in _lenders(successor, state):
        with lender.run.log.transaction() as log:
            log.state.gate, log.state.snapshot, log.state.label = "closed", None, None
        lender.run.stop_attaching()


@contextmanager
def writing(workspace: Workspace) -> Iterator[RevertWrites]:
    """Hold a workspace for a revert, which says what it has written in what this yields."""
    state, writes = workspace.run.log.state(), RevertWrites()
    with workspace.run.lock("revert").held([*workspace.roots(state), *(state.worktrees or ())]):
        stop_counting_elsewhere(workspace, state)
        try:
            yield writes
        except BaseException:
            resume_counting_elsewhere(workspace, state)  # Nobody knows which changes are the revert's.
            raise
        resume_counting_elsewhere(workspace, state, writes)


def has_databases_around(writer: Workspace) -> bool:
    return any(lender.run.log.state().databases for lender in _lenders(writer, writer.run.log.state()))


def _is_part_of_a_call(writer: LogState, lender: Workspace, theirs: LogState) -> bool:
    """A `takeback run` in an agent's shell call belongs to that turn, whose rollback would otherwise miss it."""
    if not lender.is_conversation(theirs) or writer.supervisor != own_id():
        return False
    import psutil

    ancestors = {identify(parent.pid) for parent in psutil.Process().parents()} - {None}
    return any(
        call.is_shell and call.outcome is None and call.agent in ancestors for call in HookState.of(theirs).calls
    )


def _lenders(writer: Workspace, state: LogState) -> list[Workspace]:
    attached = [Workspace(run) for run in open_attached_runs(writer.run.home)]
    return [other for other in attached if contend(other.roots(other.run.log.state()), writer.roots(state))]
