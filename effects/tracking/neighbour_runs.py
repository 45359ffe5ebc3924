"""Detects other runs that work in a folder of this run's workspace."""

from contextlib import suppress

from takeback.contract.errors import TakebackError
from takeback.effects.agent_calls.open_calls import HookState
from takeback.store.runs.stored_run import StoredRun, runs_of


def has_another_run(run: StoredRun, folder: str, since_ns: int) -> bool:
    """Whether one counts the changes there now, or has recorded or reverted any since a moment."""
    for other in runs_of(run.home, folder):
        with suppress(OSError, TakebackError):
            state = other.log.state()
            is_counting = (
                bool(HookState.of(state).calls) if state.hooked and other.attached else state.snapshot is not None
            )
            if is_counting or (other.folder / "log").stat().st_mtime_ns >= since_ns:
                return True
    return False
