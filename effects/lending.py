"""Attached runs count every edit, so a run that is about to write borrows its paths from them first."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from takeback.contract.errors import TakebackError
from takeback.effects.workspace import Workspace
from takeback.store.locks import overlap
from takeback.store.recorder import Head
from takeback.store.runs import open_attached_runs


def borrow(writer: Workspace, head: Head) -> None:
    """Call with the workspace's lock, before writing."""
    for lender in _lenders(writer, head):
        with lender.run.recorder.transaction() as log:
            with suppress(TakebackError):  # Its own folder has gone, which it says when it is next asked.
                lender.cut(log)
            log.head.lent = sorted({*log.head.lent, *writer.roots(head)})
            if lender.is_conversation(log.head):
                log.head.baseline = None
            elif lender.run.key != writer.run.key:
                text = f"Run {writer.run.spec.run_id} has worked here too. Its changes are its own to undo."
                log.add("noticed", text=text)


def give_back(writer: Workspace, head: Head) -> None:
    for lender in _lenders(writer, head):
        # After an error or a crash, the lender takes its paths back when it next catches up.
        with suppress(OSError, TakebackError), lender.run.recorder.transaction() as log:
            lender.cut(log)
            log.head.lent = sorted({*log.head.lent} - {*writer.roots(head)})


def supersede(successor: Workspace, head: Head) -> None:
    """Only one attached run counts the edits to a path. Older ones keep what they have recorded."""
    borrow(successor, head)
    for lender in _lenders(successor, head):
        with lender.run.recorder.transaction() as log:
            log.head.gate, log.head.snapshot, log.head.label = "closed", None, None
        lender.run.stop_attaching()


@contextmanager
def writing(workspace: Workspace) -> Iterator[None]:
    """Hold a workspace for a revert."""
    head = workspace.run.recorder.head()
    with workspace.run.lock("revert").held(workspace.roots(head)):
        borrow(workspace, head)
        try:
            yield
        finally:
            give_back(workspace, head)


def has_databases_around(writer: Workspace) -> bool:
    return any(lender.run.recorder.head().databases for lender in _lenders(writer, writer.run.recorder.head()))


def _lenders(writer: Workspace, head: Head) -> list[Workspace]:
    attached = [Workspace(run) for run in open_attached_runs(writer.run.home)]
    return [other for other in attached if overlap(other.roots(other.run.recorder.head()), writer.roots(head))]
