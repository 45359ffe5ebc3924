"""Where a step's effects are kept while no worker has them: in its run's history, or in the workers' store."""

import base64
import json
import time
import zlib
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.plugin.step_entries import IN_HOME, IN_STORE, SHARED, store_of
from takeback.store.shared.step_store import StepStore

BLOB = "blob/"
Changes = Mapping[str, bytes | None]
"""Entries by name. One with no contents is removed."""

STEPS, RUNS = "plugin/steps/", "plugin/runs/"
"""Folders of the store: `RUN/STEP/ENTRY` under the first, and under the second whose each `RUN` is."""
_SHARED = "plugin/"
_AT_ONCE = 8


@dataclass
class StepPlace:
    """One step's entries. They are read from both places, and written to the store if there is one."""

    run_key: str
    key: str
    in_history: Mapping[str, str] = field(default_factory=dict)
    store: StepStore | None = None
    is_encoded: bool = False
    """A codec encodes the history."""
    ask_run: Callable[[str], str | None] = lambda name: None
    """Returns one of the whole run's entries in the history."""
    owner: Mapping[str, str | None] | None = None
    """The `namespace`, its `namespace_id` and the `workflow_id`."""
    has_room: Callable[[], bool] = lambda: True
    """Asks whether the history takes another effect."""

    @property
    def _folder(self) -> str:
        return f"{STEPS}{self.run_key}/{self.key}/"

    def read(self, with_blobs: bool) -> dict[str, bytes]:
        entries = {
            name: _from_text(name, text)
            for name, text in self.in_history.items()
            if name != IN_HOME and not name.startswith(IN_STORE)
        }
        if store := self.store:
            kept = (name.removeprefix(self._folder) for name in store.names_under(self._folder))
            wanted = [name for name in kept if not _is_stray(name) and (with_blobs or not name.startswith(BLOB))]
            with ThreadPoolExecutor(_AT_ONCE) as pool:
                found = zip(wanted, pool.map(lambda name: store.get(self._folder + name), wanted), strict=True)
                entries |= {name: data for name, data in found if data is not None}
        return entries

    def check_is_whole(self, entries: Mapping[str, bytes]) -> None:
        """Raise unless the entries have every attempt that the run was told of. Else a revert would miss effects."""
        if any(name.startswith(IN_STORE) and name not in entries for name in self.in_history):
            where = f"What this step journaled went to the store {store_of(self.in_history)}"
            if self.store is None:
                raise TakebackError(names.NOT_IN_STORE, f"{where}. Give every worker that RecoveryPlugin(store=…).")
            here = "there" if self.store.address == store_of(self.in_history) else f"in {self.store.address}"
            reason = f"{where}, but not all of it is {here}. All workers must share one store, and it must be kept."
            raise TakebackError(names.NOT_IN_STORE, reason)

    def shared(self, name: str) -> bytes | None:
        if self.store:
            return self.store.get(_SHARED + name)
        return None if (text := self.ask_run(name)) is None else _from_text(name, text)

    def write_to_store(self, changes: Changes) -> None:
        """Write in the order given, so that a worker that dies leaves nothing that refers to what is missing."""
        assert self.store
        for name, data in changes.items():
            whole_name = _SHARED + name if name.startswith(SHARED) else self._folder + name
            if data is None:
                self.store.delete(whole_name)
            else:
                self.store.put(whole_name, data)

    def note_run(self) -> None:
        """Say in the store whose the run's steps are, so that they can expire if the run is never closed."""
        assert self.store and self.owner
        fields = {**self.owner, "since": time.time()}
        self.store.put(RUNS + self.run_key, json.dumps(fields).encode())


def _is_stray(name: str) -> bool:
    """Whether a file is half written, or has been put in a shared folder by NFS or by a file manager."""
    return name.endswith(".tmp") or name.rpartition("/")[2].startswith((".nfs", "._", ".DS_Store"))


def as_texts(changes: Changes) -> dict[str, str | None]:
    """Spell entries for the history."""
    return {name: None if data is None else _as_text(name, data) for name, data in changes.items()}


def _as_text(name: str, data: bytes) -> str:
    return base64.b64encode(zlib.compress(data)).decode() if name.startswith(BLOB) else data.decode("latin-1")


def _from_text(name: str, text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text)) if name.startswith(BLOB) else text.encode("latin-1")
