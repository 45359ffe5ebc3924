"""What a restored thing stands for.

A server gives what is put back a new version or time. The revert of an earlier change expects the old one, and must not
take the new one for someone else's work. They are kept in the home, because a workflow's steps have a ledger each.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from takeback.store.durable import read_json, write_json
from takeback.store.home import Home


@dataclass(frozen=True)
class Aliases:
    home: Home
    thing: str

    def of(self, state: str) -> list[str]:
        """With the state itself."""
        return [state, *(read_json(self._path(state)) or [])]

    def add(self, restored: str, original: str) -> None:
        if restored != original:
            write_json(self._path(restored), sorted({*self.of(restored), *self.of(original)} - {restored}))

    def _path(self, state: str) -> Path:
        return self.home.store_folder("restored") / hashlib.sha256(ascii((self.thing, state)).encode()).hexdigest()
