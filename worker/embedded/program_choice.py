"""Choosing a Temporal program that can open a home's database.

The server makes its tables once, and never migrates them. So the program that made them is kept, and another is
used only if it would have made the same ones.
"""

import hashlib
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from takeback.contract.errors import TakebackError
from takeback.contract.text import printable
from takeback.store.program_downloads import cache
from takeback.store.system.atomic_files import make_folder, read_hint, write_json
from takeback.store.system.polling import wait_until
from takeback.worker.embedded import download
from takeback.worker.embedded.download import PROGRAM_VARIABLE
from takeback.worker.embedded.ports import free_port
from takeback.worker.embedded.service_environment import for_the_server
from takeback.worker.isolation import LOOPBACK

_START_TIMEOUT = 60.0
_COLUMNS = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_xinfo(t.name) c WHERE t.type = 'table'"


class ProgramChoice:
    def __init__(self, database: Path) -> None:
        self._database = database
        self._record = database.with_name("server-program.json")

    def candidates(self) -> Iterator[str]:
        """The programs to try: the setting's alone, or else the kept one and then those installed."""
        kept = (read_hint(self._record) or {}).get("kept")
        is_kept_wanted = self._database.exists() and not os.environ.get(PROGRAM_VARIABLE)
        if kept and is_kept_wanted and shutil.which(kept):
            yield kept
        yield from download.installed()

    def choose(self, say: Callable[[str], None]) -> str:
        if not self._database.exists():
            return download.obtain(say)
        program = next(filter(self._fits, self.candidates()), None)
        may_download = not (os.environ.get(PROGRAM_VARIABLE) or download.cached())
        if program is None and may_download:
            program = next(filter(self._fits, [download.download(say)]), None)
        if program is None:
            maker = (read_hint(self._record) or {}).get("version") or "the Temporal CLI that you had before"
            reason = (
                f"{self._database} was made by another version of Temporal, whose tables differ from those of "
                f"{next(self.candidates())}. It was left as it is. Set {PROGRAM_VARIABLE} to {maker}."
            )
            raise TakebackError("server_program", printable(reason))
        return program

    def note_in_use(self, program: str, pid: int) -> None:
        """Remember that the program fits the database, and keep it from upgrades unless the setting names it."""
        record = read_hint(self._record) or {}
        if record.get("fits") == _identity(program):
            return
        if not os.environ.get(PROGRAM_VARIABLE):
            program = record["kept"] = _keep(program, pid)
        write_json(self._record, {**record, "fits": _identity(program), "version": _version(program)})

    def _fits(self, program: str) -> bool:
        if (read_hint(self._record) or {}).get("fits") == _identity(program):
            return True
        # A database that cannot be read, or a program that cannot run, is better explained by the start itself.
        ours = _columns_in(self._database)
        return not ours or _columns_made_by(program) in (ours, set())


def _identity(program: str) -> str:
    found = os.stat(program)
    return hashlib.sha256(f"{found.st_ino} {found.st_size} {found.st_mtime_ns}".encode()).hexdigest()[:16]


def _version(program: str) -> str:
    output = subprocess.run(
        [program, "--version"], env=for_the_server(), capture_output=True, text=True, errors="replace"
    )
    return output.stdout.strip()


def _keep(program: str, pid: int) -> str:
    """Link or copy the program into the cache that all homes share, and return that path. If that fails, its own."""
    import psutil

    with suppress(OSError, psutil.Error):
        running = psutil.Process(pid).exe()  # What is on PATH may be a version manager's script.
        kept = make_folder(cache() / "kept") / f"temporal-{_identity(running)}"
        if not kept.exists():
            with tempfile.TemporaryDirectory(dir=kept.parent) as scratch:
                partial = Path(scratch, "temporal")
                try:
                    partial.hardlink_to(running)
                except OSError:
                    shutil.copy(running, partial)
                partial.rename(kept)
        if _version(str(kept)) == _version(program):
            return str(kept)
    return program


def _columns_in(database: Path) -> set[tuple[str, str]]:
    with suppress(sqlite3.Error), closing(sqlite3.connect(database)) as db:
        return set(db.execute(_COLUMNS))
    return set()


def _columns_made_by(program: str) -> set[tuple[str, str]]:
    """The columns that a program makes, found by starting it on an empty database.

    It has made them by the time its port is open.
    """
    with tempfile.TemporaryDirectory() as scratch:
        database, port = Path(scratch, "empty.db"), free_port(None)
        command = [program, "server", "start-dev", "--headless", "--port", str(port), "--db-filename", str(database)]
        quiet = subprocess.DEVNULL
        with subprocess.Popen(command, env=for_the_server(), stdin=quiet, stdout=quiet, stderr=quiet) as server:
            wait_until(
                lambda: server.poll() is not None or (database.exists() and _is_open(port)), _START_TIMEOUT, 0.05
            )
            server.kill()
        return _columns_in(database)


def _is_open(port: int) -> bool:
    with socket.socket() as link:
        return link.connect_ex((LOOPBACK, port)) == 0
