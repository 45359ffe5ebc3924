"""Private copies of SQLite databases for a preview, so that it takes no write lock and each check sees those before."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from takeback.effects.base.context import PreviewState
from takeback.effects.base.sqlite_files import members_of
from takeback.effects.sql.sqlite.query_runner import copy_database, reading
from takeback.effects.sql.sqlite.stored_files import stored, write_database
from takeback.store.snapshots.trees import Entry

if TYPE_CHECKING:
    from takeback.effects.files.disk import Disk


class PreviewCopies(ExitStack):
    def __init__(self, preview: PreviewState) -> None:
        super().__init__()
        self._preview = preview
        preview.around_files.append(self._shown_on)
        self._copies: dict[str, Path] = {}
        self._stored: dict[str, Entry | None] = {}
        """Of the copies that have not been asked for since."""
        self._unreadable: dict[str, sqlite3.Error] = {}
        """A lock is waited for once, and not once for each action."""

    @classmethod
    def within(cls, preview: PreviewState) -> "PreviewCopies":
        return preview.shared("sql.sqlite", lambda: cls(preview))

    def of(self, path: str) -> str:
        if path in self._unreadable:
            raise self._unreadable[path]
        self._stored.pop(path, None)
        if path not in self._copies:
            copy = Path(tempfile.mkdtemp(dir=self._folder), "copy")
            disk = self._preview.disk
            if disk and any(each in disk.assumed for each in members_of(path)):
                write_database(disk.blobs, [disk.entry(each) for each in members_of(path)], copy)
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
    def _shown_on(self, disk: "Disk") -> Iterator[None]:
        """Put the copies on the simulated disk while a file action is planned, and drop those that it changes."""
        shown = {path: self._as_entries(disk, path) for path in self._copies}
        for entries in shown.values():
            disk.assume(entries)
        yield
        for path, entries in shown.items():
            if any(disk.entry(each) != entry for each, entry in entries.items()):
                del self._copies[path]

    def _as_entries(self, disk: "Disk", path: str) -> dict[str, Entry | None]:
        if path not in self._stored:
            copy = self._copies[path]
            self._stored[path] = stored(disk.blobs, copy) if copy.exists() else None
        return {**dict.fromkeys(members_of(path)), path: self._stored[path]}

    @cached_property
    def _folder(self) -> str:
        return self.enter_context(tempfile.TemporaryDirectory(prefix="takeback-"))
