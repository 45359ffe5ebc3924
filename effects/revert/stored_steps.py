"""Finds and deletes what a plugin's runs have put in the workers' store."""

import json
import re
import time
from collections.abc import Collection, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from takeback.contract.errors import TakebackError
from takeback.effects.base.recorder import Tables
from takeback.effects.revert import reverter
from takeback.effects.revert.step_places import RUNS, STEPS, StepPlace
from takeback.effects.revert.travelling_recorder import TravellingRecorder
from takeback.store.home import Home
from takeback.store.maintenance.owners import STEPS as HOME_STEPS
from takeback.store.maintenance.owners import owners
from takeback.store.runs.closed_marker import closed_at
from takeback.store.runs.stored_run import KEY
from takeback.store.shared.step_store import StepStore
from takeback.store.system.atomic_files import read_hint, write_json

_RUN_FILE = "run.json"
_RUN_KEY = re.compile(r"[\w-]+")


@dataclass(frozen=True)
class RunInStore:
    key: str
    namespace: str
    workflow_id: str
    since: float
    """When a step of it last began to journal."""
    namespace_id: str | None = None


def runs_in(store: StepStore) -> list[RunInStore]:
    """List the runs that have steps in the store. Those that were closed have none.

    A file that is damaged, or is none of takeback's, is passed over: nothing is deleted on its word.
    """
    runs = []
    for name in store.names_under(RUNS):
        if _RUN_KEY.fullmatch(key := name.removeprefix(RUNS)) and (fields := store.get(name)):
            with suppress(ValueError, TypeError):
                runs.append(RunInStore(key, **json.loads(fields)))
    return runs


def note_run_in_home(folder: Path, run_key: str, owner: Mapping[str, str | None]) -> None:
    """Say whose a step in the home is, as `StepPlace.note_run` does in a store."""
    write_json(folder / _RUN_FILE, {"key": run_key, **owner, "since": time.time()})


def runs_in_home(home: Home) -> list[tuple[RunInStore, list[str]]]:
    """List the runs that have steps in the home which are not closed, each with their keys."""
    runs: dict[str, tuple[RunInStore, list[str]]] = {}
    for step in owners(home):
        if step.kind == HOME_STEPS and closed_at(step.folder) is None and (run := read_hint(step.folder / _RUN_FILE)):
            runs.setdefault(run["key"], (RunInStore(**run), []))[1].append(step.key)
    return list(runs.values())


def expire(store: StepStore, run_key: str, tables: Tables | None = None, only: Collection[str] | None = None) -> int:
    """Delete a run's steps, or `only` those with these keys, with their credentials. Returns how many there were.

    Each effect first releases what it kept elsewhere. It can be repeated.
    """
    if not _RUN_KEY.fullmatch(run_key):
        raise TakebackError("unknown_run", f"{run_key!r} is not the key of a run.")
    folder = f"{STEPS}{run_key}/"
    by_step: dict[str, list[str]] = {}
    for name in store.names_under(folder):
        by_step.setdefault(name.removeprefix(folder).partition("/")[0], []).append(name)
    keys = [key for key in by_step if re.fullmatch(KEY, key) and (only is None or key in only)]
    for key in keys:
        release(StepPlace(run_key, key, store=store), tables)
        for name in by_step[key]:
            store.delete(name)
    if not store.names_under(folder):
        store.delete(RUNS + run_key)
    return len(keys)


def release(place: StepPlace, tables: Tables | None) -> None:
    """Let a step's effects release what they kept elsewhere, such as triggers. A damaged step is passed over."""
    with suppress(TakebackError), closing(TravellingRecorder.for_order(place, tables)) as recorder:
        reverter.forget_all(recorder)
