"""Remove the small files that outlive their runs: caches, locks, markers and indexes."""

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from takeback.contract.errors import TakebackError
from takeback.store.home import Home
from takeback.store.maintenance.owners import ABANDONED_AFTER, ADOPTING, RUNS, BlobOwner, is_abandoned, names_in, owners
from takeback.store.runs.stored_run import KEY
from takeback.store.snapshots.stat_cache import cache_file
from takeback.store.system.atomic_files import read_hint, read_json, remove, write_json
from takeback.store.system.file_locks import locked
from takeback.store.system.process_id import is_alive

TRASH = "trash"
_SMALL = ("cache", "locks", "attached", "conversations", "ids", "workspaces", "restored")
IDS_KEPT = 180 * 24 * 3600
"""While Temporal may still list a dropped run, its id tells what became of it."""


def clear(home: Home) -> None:
    store = home.path / "store"

    def is_gone(key: object) -> bool:
        return not (store / RUNS / str(key)).exists()

    def is_over(conversation: Any) -> bool:
        return is_gone(conversation["run"]) and not is_alive(conversation.get("live", {}).get("process"))

    remaining = list(owners(home))
    for path in _in(store / "cache", but=_caches_of(remaining)):
        path.unlink(missing_ok=True)
    for path in (*_in(store / "locks", f"{KEY}.*"), *_in(store / "attached", KEY)):
        if is_gone(path.name[:32]):
            path.unlink(missing_ok=True)
    for path in _in(store / "conversations"):
        _remove_if(path, is_over, ABANDONED_AFTER)
    if not any(map(_is_superseded, remaining)):  # Only the later run's marker says so.
        for path in _in(store / "ids"):
            _remove_if(path, is_gone, IDS_KEPT)
    for path in _in(store / "workspaces", r".*\.json"):
        _prune_index(path, is_gone)
    for path in (*_in(store / "workspaces", r".*\.lock"), *_in(store / ADOPTING, r".*\.lock")):
        # Taking a lock renews its ctime.
        if not path.with_suffix(".json").exists() and path.stat().st_ctime < time.time() - ABANDONED_AFTER:
            path.unlink()
    # An alias serves only the reverts of effects that were made before it.
    if aliases := _in(store / "restored"):
        oldest = min(map(_first_entry_at, remaining), default=time.time())
        for path in aliases:
            if is_abandoned(path, time.time() - oldest + ABANDONED_AFTER):
                remove(path)
    half_written = (path for name in _SMALL for path in _in(store / name, r"\..*\.(tmp|dropped)"))
    for path in (*_in(store / "tmp"), *_in(store / ADOPTING, r".*\.json"), *half_written):
        if is_abandoned(path):
            remove(path)


def _in(folder: Path, pattern: str = r"[^.].*", but: set[str] | None = None) -> list[Path]:
    return [folder / name for name in names_in(folder) if re.fullmatch(pattern, name) and name not in (but or ())]


def _is_superseded(owner: BlobOwner) -> bool:
    with suppress(TakebackError):
        return owner.run_id is not None and owner.run.is_superseded
    return False


def _caches_of(remaining: list[BlobOwner]) -> set[str]:
    names = set()
    for owner in remaining:
        with suppress(TakebackError):
            if owner.run_id:
                roots = (owner.run.spec.workspace, *owner.log_state().tracked)
                names |= {cache_file(owner.home, root).name for root in roots}
    return names


def _remove_if(path: Path, is_over: Callable[[Any], bool], after: float) -> None:
    """Remove an old record that is no longer needed.

    Its writers take no lock, so one that is replaced at this very moment is put back.
    """
    if is_abandoned(path, after) and ((value := read_hint(path)) is None or is_over(value)):
        aside = path.with_name(f".{path.name}.dropped")
        with suppress(FileNotFoundError):
            path.rename(aside)
            if not is_abandoned(aside, after):
                with suppress(FileExistsError):
                    os.link(aside, path)
            aside.unlink()


def _prune_index(path: Path, is_gone: Callable[[object], bool]) -> None:
    if any(map(is_gone, read_hint(path) or [])):
        with locked(path.with_suffix(".lock")):
            if keys := [key for key in read_json(path) if not is_gone(key)]:
                write_json(path, keys)
            else:
                path.unlink()


def _first_entry_at(owner: BlobOwner) -> float:
    with suppress(FileNotFoundError), (owner.folder / "log").open("rb") as log:
        for line in log:
            if found := re.search(rb'"at":"([^"]+)"', line):
                with suppress(ValueError):
                    return datetime.fromisoformat(found[1].decode()).timestamp()
                return 0
    return time.time()
