"""What a worker does to a launch. It needs nothing from the supervisor, which may be dead."""

import signal
import time
from contextlib import suppress

from takeback.contract.errors import TakebackError
from takeback.effects import lending
from takeback.effects.workspace import Workspace
from takeback.store.process_id import is_alive
from takeback.store.runs import StoredRun
from takeback.supervision.launch import Ending, Wiring, claim, is_lost, note_alive, record_end, start_writing
from takeback.supervision.process_tree import ProcessTree

SUPERVISOR_PATIENCE = 10.0


def stop(run: StoredRun) -> None:
    """End the command and everything it started, and record what it did until then."""
    if run.attached:
        return
    head = run.recorder.head()
    was_alive = is_alive(head.process)
    # On a full disk this cannot be written. The command, which may be what fills it, is ended regardless.
    with suppress(OSError), run.recorder.transaction() as log:
        head = log.head
        head.stopping = head.stopping or head.phase == "claimed" or (head.phase == "running" and is_alive(head.process))
    # A frozen command is not woken to say goodbye: it would act on what a person has changed since.
    ProcessTree(run.key, head).end(signal.SIGKILL if head.gate == "held" else signal.SIGTERM)
    if was_alive:
        note_alive(run)
    if head.phase == "running":
        _let_supervisor_record(run)
    with run.recorder.transaction() as log:
        record_end(run, log, Ending("stopped"))


def _let_supervisor_record(run: StoredRun) -> None:
    """Only the supervisor knows the exit status."""
    deadline = time.monotonic() + SUPERVISOR_PATIENCE
    while (head := run.recorder.head()).phase != "ended" and is_alive(head.supervisor) and time.monotonic() < deadline:
        time.sleep(0.01)


def freeze(run: StoredRun) -> bool:
    """From here to `release`, changes are the person's. Returns whether a live command is being held."""
    workspace = Workspace(run)
    adopt(run)
    head = run.recorder.head()
    if head.phase == "running" and not is_alive(head.process):
        _let_supervisor_record(run)
    # The lock is taken first: a `takeback checkpoint` that was frozen while holding it would block for good.
    with run.recorder.transaction() as log:
        head = log.head
        if head.gate != "open":
            return head.phase != "ended"
        tree = ProcessTree(run.key, head)
        try:
            if run.attached:
                workspace.catch_up(log)
            else:
                tree.freeze()
            workspace.cut(log, keep_counting=False)
            head.gate = "held"
            log.commit()
        except (OSError, TakebackError):
            tree.thaw()
            raise
        if head.phase == "running":
            lending.give_back(workspace, head)
        run.lock("launch").release()
        return head.phase != "ended"


def release(run: StoredRun) -> None:
    with run.recorder.transaction() as log:
        head = log.head
        if head.gate == "held":
            head.gate = "open"
            if run.attached:
                with suppress(TakebackError):  # If another run is writing, it starts this one when it is done.
                    Workspace(run).catch_up(log)
            elif head.phase == "running":
                start_writing(run, log, f"{run.spec.label} (after the takeover)")
    if not run.attached:
        ProcessTree(run.key, head).thaw()


def launch_again(run: StoredRun, number: int) -> None:
    """Only once the old process tree is known to be dead."""
    if run.recorder.head().launch < number:
        stop(run)
        claim(run, number, Wiring())


def adopt(run: StoredRun) -> None:
    """Stand in for a supervisor that has died. Once its command is gone too, nobody else will report."""
    head = run.recorder.head()
    if head.phase == "ended" or is_alive(head.supervisor):
        return
    if is_alive(head.process):
        return note_alive(run)
    with run.recorder.transaction() as log:
        if not is_lost(log.head):
            return
        if log.head.phase == "claimed":
            ending = Ending.before_start("The supervisor ended before it started the command.")
        else:
            message = "The command's supervisor was lost, so how the command ended is unknown."
            ending = Ending("failed", None, message, leftovers=ProcessTree(run.key, log.head).names())
        record_end(run, log, ending)
