"""Other runs that work in a folder of this run's workspace."""

from contextlib import suppress

from takeback.contract.errors import TakebackError
from takeback.effects.tracking.open_calls import Hooked
from takeback.store.runs.stored_run import StoredRun, runs_of


def has_another_run(run: StoredRun, folder: str, since_ns: int) -> bool:
    """Whether one counts the changes there now, or has recorded or reverted any since a moment."""
    for other in runs_of(run.home, folder):
        with suppress(OSError, TakebackError):
            head = other.recorder.head()
            is_counting = bool(Hooked.of(head).calls) if head.hooked and other.attached else head.snapshot is not None
            if is_counting or (other.folder / "log").stat().st_mtime_ns >= since_ns:
                return True
    return False
