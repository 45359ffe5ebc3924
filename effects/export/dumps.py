"""Writes the dumps of databases in an export."""

import os
import re
import shlex
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.effects.export.destination import ExportFolder
from takeback.store.home import Home
from takeback.store.snapshots.trees import FILE, Entry

if TYPE_CHECKING:
    from takeback.effects.sql.sqlite.stored_files import Members

DUMPS = "takeback-databases"


@dataclass
class DumpWriter:
    """Writes dumps. Each method returns what is missing, or None."""

    home: Home
    folder: ExportFolder
    check_cancelled: Callable[[], None]
    written: list[Json]

    def of_snapshot(self, target: str, name: str, snapshot: Any) -> str | None:
        if os.path.isabs(name):
            return self.of_sqlite(target, name, [entry_of(snapshot)])
        try:
            from takeback.effects.sql.postgres.export_script import Script
            from takeback.effects.sql.postgres.rows import PostgresRowStore

            with PostgresRowStore(self.home) as rows:
                script = Script(rows, snapshot)
                problem = self._write(target, name, script.chunks(), "psql -X -q -d EMPTY_DATABASE_URL -f {}")
                return problem or (script.lacking and f"its dump lacks what was not stored: {script.lacking}")
        except TakebackError as error:
            return error.reason

    def of_sqlite(self, target: str, name: str, members: "Members") -> str | None:
        from takeback.effects.sql.sqlite.export_script import script

        return self._write(target, name, script(self.home, members), "sqlite3 -bail NEW.db < {}")

    def _write(self, target: str, name: str, chunks: Iterable[bytes], command: str) -> str | None:
        """Write one dump. Half of one is removed, since it would load without a word."""
        stem = re.sub(r"[^\w.-]", "_", name.rpartition("/")[2], flags=re.ASCII).lstrip(".-")[:100] or "database"
        while os.path.lexists(path := f"{target}/{stem}.sql"):
            stem += "_"
        try:
            self.folder.make_private(target)
            with open(f"{path}.part", "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                for chunk in chunks:
                    self.check_cancelled()
                    file.write(chunk)
            os.rename(f"{path}.part", path)
        except (OSError, TakebackError) as error:
            with suppress(OSError):
                os.unlink(f"{path}.part")
            return f"no dump was written: {error.reason if isinstance(error, TakebackError) else error.strerror}"
        self.written.append({"database": name, "path": path, "load": command.format(shlex.quote(path))})
        return None


def entry_of(snapshot: Json) -> Entry:
    """Return the file entry in the snapshot of a SQLite database that existed."""
    return Entry(FILE, snapshot["mode"], snapshot["size"], bytes.fromhex(snapshot["ref"]))


def was_there(snapshot: Json) -> bool:
    return bool(snapshot.get("ref") or snapshot.get("oid"))
