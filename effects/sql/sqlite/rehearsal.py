"""A preview moves private copies of the databases, so it takes no write lock and each check sees those before it."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from takeback.effects.effect import Stuck
from takeback.effects.site import Rehearsal
from takeback.effects.sql.sqlite.handle import copy_database, reading


class Copies:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.made: dict[str, str] = {}

    def of(self, path: str) -> str:
        if path not in self.made:
            copy = f"{self._folder}/{len(self.made)}"
            if os.path.exists(path):
                try:
                    with reading(path) as db:
                        copy_database(db, copy)
                except sqlite3.Error as error:
                    raise Stuck(f"{path} could not be read: {error}.") from None
                os.chmod(copy, os.stat(path).st_mode | 0o600)
            self.made[path] = copy
        return self.made[path]


def copies_of(rehearsal: Rehearsal | None) -> AbstractContextManager[Copies]:
    return nullcontext(rehearsal.shared("sql.sqlite", _copies)) if rehearsal else _copies()


@contextmanager
def _copies() -> Iterator[Copies]:
    with tempfile.TemporaryDirectory(prefix="takeback-") as folder:
        yield Copies(folder)
