"""A preview moves private copies of SQLite databases, so it takes no write lock and each check sees those before it."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from takeback.effects.base.context import Rehearsal
from takeback.effects.files.disk import Disk
from takeback.effects.files.sqlite_files import members_of
from takeback.store.snapshots.trees import Entry


class Copies(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._copies: dict[str, Path] = {}
        self._stored: dict[str, Entry | None] = {}
        """Of the copies that have not been asked for since."""
        self._disk: Disk | None = None
        self._unreadable: dict[str, sqlite3.Error] = {}
        """A lock is waited for once, and not once for each action."""

    @classmethod
    def within(cls, rehearsal: Rehearsal) -> "Copies":
        return rehearsal.shared("sql.sqlite", cls)

    def of(self, path: str) -> str:
        from takeback.effects.sql.sqlite.handle import copy_database, reading
        from takeback.effects.sql.sqlite.stored_files import write_database

        if path in self._unreadable:
            raise self._unreadable[path]
        self._stored.pop(path, None)
        if path not in self._copies:
            copy = Path(tempfile.mkdtemp(dir=self._folder), "copy")
            if self._disk and any(each in self._disk.pretend for each in members_of(path)):
                write_database(self._disk.blobs, [self._disk.entry(each) for each in members_of(path)], copy)
            elif os.path.exists(path):
                try:
                    with reading(path) as db:
                        copy_database(db, str(copy))
                except sqlite3.Error as error:
                    self._unreadable[path] = error
                    raise
                copy.chmod(os.stat(path).st_mode | 0o600)
            self._copies[path] = copy
        return str(self._copies[path])

    @contextmanager
    def lent_to(self, disk: Disk) -> Iterator[None]:
        """While a file action is rehearsed, which may concern the same files."""
        self._disk, shown = disk, {path: self._as_entries(disk, path) for path in self._copies}
        for entries in shown.values():
            disk.assume(entries)
        yield
        for path, entries in shown.items():
            if any(disk.entry(each) != entry for each, entry in entries.items()):
                del self._copies[path]

    def _as_entries(self, disk: Disk, path: str) -> dict[str, Entry | None]:
        from takeback.effects.sql.sqlite.stored_files import stored

        if path not in self._stored:
            copy = self._copies[path]
            self._stored[path] = stored(disk.blobs, copy) if copy.exists() else None
        return {**dict.fromkeys(members_of(path)), path: self._stored[path]}

    @cached_property
    def _folder(self) -> str:
        return self.enter_context(tempfile.TemporaryDirectory(prefix="takeback-"))
