"""Publishing the progress of a run's first snapshot, so that another terminal can show it before the run has a
workflow.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from takeback.contract.text import count, size_text
from takeback.store.home import Home
from takeback.store.runs.stored_run import StoredRun
from takeback.store.system.atomic_files import read_hint, write_json
from takeback.store.system.paths import is_within
from takeback.store.system.process_id import is_alive, own_id

if TYPE_CHECKING:
    from takeback.store.snapshots.capture import Progress

_SECONDS_BETWEEN_NOTES = 0.25


@dataclass(frozen=True)
class StartingRun:
    run_id: str
    workspace: str
    process: str
    done: int = 0
    total: int | None = None
    """With one, `done` counts the bytes that are stored. Without, it counts the files that are found."""

    @property
    def description(self) -> str:
        so_far = f"{count(self.done, 'file')} found so far" if self.done else "it has just begun"
        if self.total:
            so_far = f"{size_text(self.done)} of {size_text(self.total)} stored"
        return f"Run {self.run_id} is taking its first checkpoint of {self.workspace}: {so_far}."


@contextmanager
def announced(run: StoredRun) -> Iterator[None]:
    _note(run, 0, None)
    try:
        yield
    finally:
        _file(run).unlink(missing_ok=True)


def noting(run: StoredRun, progress: "Progress") -> "Progress":
    """Wrap a progress callback so that it also publishes the progress, for a run that is `announced`."""
    noted_at = -math.inf

    def report(phase: str, done: int, total: int | None) -> None:
        nonlocal noted_at
        progress(phase, done, total)
        if done == total or time.monotonic() - noted_at > _SECONDS_BETWEEN_NOTES:
            noted_at = time.monotonic()
            _note(run, done, total)

    return report


def find(home: Home, folder: str, run_id: str | None) -> StartingRun | None:
    """Return the starting run with that id, or else one whose workspace holds the folder."""
    for file in (home.path / "store" / "locks").glob("*.starting"):
        if (fields := read_hint(file)) and is_alive((found := StartingRun(**fields)).process):
            is_meant = found.run_id == run_id if run_id else is_within(folder, found.workspace)
            if is_meant:
                return found
    return None


def _note(run: StoredRun, done: int, total: int | None) -> None:
    with suppress(OSError):  # The run starts regardless.
        write_json(
            _file(run), asdict(StartingRun(run.spec.run_id, run.spec.workspace, own_id(), done, total)), durable=False
        )


def _file(run: StoredRun) -> Path:
    return run.home.store_folder("locks") / f"{run.key}.starting"
