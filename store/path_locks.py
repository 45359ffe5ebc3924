"""Locks that admit one run at a time to write a path, its parents and its children.

A lock names the processes that hold it and lapses when all of them are dead, so none is ever stale.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from takeback.contract.errors import TakebackError
from takeback.contract.text import printable
from takeback.store.home import Home
from takeback.store.system.atomic_files import read_hint, write_json
from takeback.store.system.file_locks import locked
from takeback.store.system.paths import is_within
from takeback.store.system.process_id import is_alive, own_id
from takeback.store.system.worktrees import is_in_nested_worktree


def contend(paths: Iterable[str], others: list[str]) -> bool:
    """Whether runs in these would write the same files. A worktree is no part of the checkout that it lies in."""
    pairs = (sorted((path, other), key=len) for path in paths for other in others)
    return any(is_within(inner, outer) and not is_in_nested_worktree(inner, outer) for outer, inner in pairs)


def keys_at_work(home: Home, purpose: str) -> list[str]:
    """List the keys of the runs that hold a lock for this purpose."""
    records = ((file, read_hint(file)) for file in home.store_folder("locks").glob(f"*.{purpose}.json"))
    return [file.name.partition(".")[0] for file, record in records if record and any(map(is_alive, record["holders"]))]


class PathLock:
    def __init__(self, home: Home, key: str, run_id: str, purpose: str) -> None:
        self._folder = home.store_folder("locks")
        self._file = self._folder / f"{key}.{purpose}.json"
        self._key = key
        self._run_id = run_id

    def check(self, paths: list[str]) -> None:
        """Refuse if another run is writing in or around these paths."""
        for file in self._folder.glob("*.json"):
            other = None if file.name.startswith(self._key) else read_hint(file)
            if other and contend(other["paths"], paths) and any(map(is_alive, other["holders"])):
                reason = (
                    f"Run {other['run']} is working in {other['paths'][0]}. "
                    f"Wait for it, or stop it with `takeback cancel --run {other['run']}`."
                )
                raise TakebackError("workspace_busy", printable(reason))

    def acquire(self, paths: list[str], holders: Iterable[str | None]) -> None:
        """Take the lock, or change its paths and holders."""
        with locked(self._folder / "guard"):
            self.check(paths)
            record = {"run": self._run_id, "paths": paths, "holders": list(holders)}
            write_json(self._file, record, durable=False)

    def release(self) -> None:
        self._file.unlink(missing_ok=True)

    @contextmanager
    def held(self, paths: list[str]) -> Iterator[None]:
        self.acquire(paths, [own_id()])
        try:
            yield
        finally:
            self.release()
