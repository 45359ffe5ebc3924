"""The owners of blobs, which are the folders of runs and steps, and what the store alone can tell of each."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from takeback.contract.errors import TakebackError
from takeback.store.home import Home
from takeback.store.runs.closed_marker import closed_at
from takeback.store.runs.log import LogState, RunLog
from takeback.store.runs.stored_run import KEY, StoredRun, runs_around
from takeback.store.system.process_id import is_alive

RUNS, STEPS, ADOPTING = "runs", "steps", "arriving"
"""Folders of the store. The last holds movable runs that are being downloaded from another machine."""
ABANDONED_AFTER = 7 * 24 * 3600
"""What was begun, and not touched for this long, is not going to be finished."""


@dataclass(frozen=True)
class OwnerStatus:
    state: Literal["open", "closed", "unknown"]
    since: float = 0
    """When it closed."""


OPEN, UNKNOWN = OwnerStatus("open"), OwnerStatus("unknown")


@dataclass(frozen=True, slots=True)
class BlobOwner:
    home: Home
    kind: str
    key: str

    @property
    def folder(self) -> Path:
        return self.home.path / "store" / self.kind / self.key

    @property
    def run(self) -> StoredRun:
        return StoredRun(self.home, self.key)

    @property
    def run_id(self) -> str | None:
        """The run's id. None for a step, and where the spec is missing or damaged."""
        with suppress(TakebackError, TypeError, KeyError):
            return self.run.spec.run_id if self.kind == RUNS else None
        return None

    @property
    def name(self) -> str:
        return self.run_id or f"{self.kind}/{self.key}"

    @property
    def is_at_work(self) -> bool:
        with suppress(TakebackError):
            state = self.log_state()
            return any(map(is_alive, (state.supervisor, state.process, *(state.effects or {}).values())))
        return False

    @property
    def is_listed(self) -> bool:
        """Whether its workspace's list of runs has it, as it does from when the run has started."""
        with suppress(TakebackError):
            return any(run.key == self.key for run in runs_around(self.home, self.run.spec.workspace))
        return True

    def log_state(self) -> LogState:
        return RunLog(self.folder / "log").state()

    def status(self) -> OwnerStatus:
        """Tell whether it is open or closed, without Temporal. That is `unknown` for nearly all that are open."""
        if self.is_at_work:
            return OPEN
        if (since := closed_at(self.folder)) is not None:
            # A reset of its workflow has opened a step again, if it has journaled since.
            is_reopened = self.kind == STEPS and any(log.st_mtime > since for log in statuses(self.folder / "log"))
            return UNKNOWN if is_reopened else OwnerStatus("closed", since)
        with suppress(TakebackError):
            state = self.log_state()
            if self.run_id is None:
                is_stray = self.kind == ADOPTING or (self.kind == RUNS and not state.batch)
                return OwnerStatus("closed") if is_stray and is_abandoned(self.folder) else UNKNOWN
            # Release 0.2 left no mark, but only closing takes a command's environment away.
            has_lost_environment = (
                state.gate == "closed" and not (run := self.run).attached and not run.spec.environment
            )
            if has_lost_environment:
                return OwnerStatus("closed", (self.folder / "spec.json").stat().st_mtime)
        return UNKNOWN


def owners(home: Home) -> Iterator[BlobOwner]:
    """Yield every owner in a home.

    Each kind is listed when its turn comes, so that a run is not missed while it is adopted.
    """
    for kind in (ADOPTING, RUNS, STEPS):
        for key in names_in(home.path / "store" / kind):
            if re.fullmatch(KEY, key):
                yield BlobOwner(home, kind, key)


def names_in(folder: Path) -> list[str]:
    with suppress(FileNotFoundError):
        return sorted(os.listdir(folder))
    return []


def statuses(path: Path) -> Iterator[os.stat_result]:
    """Yield the `lstat` of a file, or of a folder and all in it."""
    with suppress(FileNotFoundError):
        yield path.lstat()
    for folder, subfolders, files in os.walk(path):
        for name in (*subfolders, *files):
            with suppress(FileNotFoundError):
                yield os.lstat(f"{folder}/{name}")


def size_of(path: Path) -> int:
    return sum(status.st_size for status in statuses(path))


def is_abandoned(path: Path, after: float = ABANDONED_AFTER) -> bool:
    return all(status.st_mtime < time.time() - after for status in statuses(path))
