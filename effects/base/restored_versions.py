"""Remembers which earlier version a restored object stands for.

A server gives what is put back a new version or time. The revert of an earlier change expects the old one, and must not
take the new one for someone else's work.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from takeback.effects.base.recorder import EffectRecorder
from takeback.store.system.atomic_files import read_json, write_json


@dataclass(frozen=True)
class SharedSet:
    """A stored set of strings for later reverts.

    Other runs and steps find it in the home, and a movable run takes a copy to its next machine.
    """

    recorder: EffectRecorder
    name: object

    def read(self) -> list[str]:
        self.recorder.fetch_shared(self._paths[0])
        return sorted({each for path in self._paths for each in read_json(path) or ()})

    def add(self, more: Iterable[str]) -> None:
        if more := set(more):
            members = sorted({*self.read(), *more})
            for path in self._paths:
                write_json(path, members)

    @property
    def _paths(self) -> list[Path]:
        digest = hashlib.sha256(ascii(self.name).encode()).hexdigest()
        own = [self.recorder.folder / "effects" / f"shared-{digest[:32]}"] if self.recorder.run else []
        return [self.recorder.home.store_folder("restored") / digest, *own]


@dataclass(frozen=True)
class Aliases:
    """The versions of one object that count as the same."""

    recorder: EffectRecorder
    thing: str

    def of(self, state: str) -> list[str]:
        """Return a version, and those that it stands for."""
        return [state, *SharedSet(self.recorder, (self.thing, state)).read()]

    def add(self, restored: str, original: str) -> None:
        if restored != original:
            SharedSet(self.recorder, (self.thing, restored)).add(set(self.of(original)) - {restored})
