"""Remember what each project tracks, and what it has turned off.

This is kept in the home, because a URL may hold a password.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from blake3 import blake3

from takeback.contract.errors import TakebackError
from takeback.contract.text import printable
from takeback.store.home import Home
from takeback.store.system.atomic_files import read_json, write_json
from takeback.store.system.file_locks import locked
from takeback.store.system.paths import is_within

FOLDER = "projects"


@dataclass
class _Record:
    folder: str
    tracked: dict[str, str | None] = field(default_factory=dict)
    """Paths, and the names of databases with their URLs."""
    untracked: list[str] = field(default_factory=list)


class ProjectTargets:
    """What is tracked for a folder: in it, in a folder that holds it, or in one that it holds."""

    def __init__(self, home: Home, folder: str) -> None:
        self.folder = folder
        self._store = home.store_folder(FOLDER)
        self._records = self._read()

    @property
    def tracked(self) -> dict[str, str | None]:
        return {name: url for record in self._records for name, url in record.tracked.items()}

    @property
    def untracked(self) -> set[str]:
        return {name for record in self._records for name in record.untracked} - self.tracked.keys()

    def reaches(self, workspace: str) -> bool:
        return is_within(workspace, self.folder) or is_within(self.folder, workspace)

    def track(self, targets: Mapping[str, str | None]) -> None:
        with self._changing() as own:
            for name, url in targets.items():
                holders = [each for each in self._records if name in each.tracked or name in each.untracked]
                if not any(is_within(self.folder, each.folder) for each in holders):
                    holders.append(own)
                for record in holders:
                    record.tracked[name] = url
                    record.untracked = [each for each in record.untracked if each != name]

    def untrack(self, names: list[str]) -> None:
        """Stop tracking these, and remember that, so that a database is not found again."""
        with self._changing() as own:
            for name in names:
                for record in [each for each in self._records if name in each.tracked] or [own]:
                    record.tracked.pop(name, None)
                    record.untracked = sorted({*record.untracked, name})

    @contextmanager
    def _changing(self) -> Iterator[_Record]:
        with locked(self._store / ".lock"):
            self._records = self._read()
            if all(each.folder != self.folder for each in self._records):
                self._records.append(_Record(self.folder))
            before = [asdict(each) for each in self._records]
            yield next(each for each in self._records if each.folder == self.folder)
            for record, was in zip(self._records, before, strict=True):
                if asdict(record) != was:
                    write_json(self._file(record.folder), asdict(record))

    def _read(self) -> list[_Record]:
        """Read the records that concern this folder, outer folders first."""
        own = {self._file(str(folder)) for folder in (Path(self.folder), *Path(self.folder).parents)}
        records = []
        for file in self._store.glob("*.json"):
            try:
                records.append(_Record(**read_json(file)))
            except (TakebackError, TypeError):
                if file in own:  # Another project's is no reason to stop this one.
                    reason = f"{file} is damaged. Delete it, and track again what it held."
                    raise TakebackError("store_damaged", printable(reason)) from None
        return sorted((each for each in records if self.reaches(each.folder)), key=lambda each: each.folder)

    def _file(self, folder: str) -> Path:
        return self._store / f"{blake3(os.fsencode(folder)).hexdigest(16)}.json"
