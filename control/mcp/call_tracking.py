"""Recording the server's own calls as open in a conversation's run, which counts only what open calls change."""

import time
from contextlib import suppress

from takeback.contract.errors import TakebackError
from takeback.effects.agent_calls.open_calls import NEVER, HookState, OpenCall
from takeback.effects.tracking.workspace import Workspace
from takeback.store.runs.log import LogTransaction
from takeback.store.runs.stored_run import StoredRun
from takeback.store.system.process_id import own_id


def begin(workspace: Workspace, log: LogTransaction, label: str, paths: list[str] | None = None) -> None:
    """Record that a call has begun. With no `paths`, it may write anywhere."""
    if workspace.is_conversation(log.state):
        state = HookState.of(log.state)
        server = own_id()
        state.calls.append(OpenCall(server, server, label, time.time_ns(), agent=server, paths=paths, until=NEVER))
        state.save(log.state)
        if log.state.snapshot is None:
            workspace.start_counting(log)


def end(workspace: Workspace, log: LogTransaction) -> None:
    """Record that the call has ended, once its changes have been recorded."""
    if workspace.is_conversation(log.state):
        state = HookState.of(log.state)
        state.calls = [call for call in state.calls if call.id != own_id()]
        state.save(log.state)
        if not (state.calls or state.background):
            log.state.snapshot = None


def abandon(run: StoredRun) -> None:
    """End a call whose changes could not be recorded now.

    The hooks will record them, and later ones must not pass for its own.
    """
    with suppress(OSError, TakebackError), run.log.transaction() as log:
        state = HookState.of(log.state)
        for call in state.calls:
            if call.id == own_id():
                call.until = time.time_ns()
                call.outcome = "unknown"
                state.save(log.state)
