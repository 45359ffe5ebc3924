"""Finding the `pg_dump` and `pg_restore` that fit a server, or fetching them.

Those of the server's own major version fit. An older `pg_dump` refuses the server, and a newer one may write statements
that the server rejects, so it is the last resort.
"""

import glob
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path

from takeback.contract.errors import TakebackError
from takeback.store.program_downloads import DownloadFailed, cache, install
from takeback.store.system.atomic_files import read_hint, write_json
from takeback.store.system.file_locks import locked

USUAL_FOLDERS = (
    "/usr/lib/postgresql/*/bin",  # Debian
    "/usr/pgsql-*/bin",  # Red Hat
    "/usr/libexec/postgresql*",  # Alpine
    "/usr/local/pgsql/bin",
    *(
        f"{homebrew}/opt/{formula}*/bin"
        for homebrew in ("/opt/homebrew", "/usr/local", "/home/linuxbrew/.linuxbrew")
        for formula in ("postgresql", "libpq")
    ),
    "/Applications/Postgres.app/Contents/Versions/*/bin",
    "/Library/PostgreSQL/*/bin",
)
SECONDS_BETWEEN_DOWNLOADS = 600


def _to_stderr(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def find(name: str, server_version: int, say: Callable[[str], None] = _to_stderr, retry: bool = False) -> Path:
    """Find or download the program for a server's version, which is as libpq gives it, such as 160004.

    A download that failed is not tried again for a while, unless `retry` says that a person is asking.
    """
    major = server_version // 10000
    newer: dict[int, Path] = {}
    for program in _candidates(name, major):
        if (found := major_of(program)) == major:
            return program
        if found > major:
            newer.setdefault(found, program)
    try:
        return _download(name, major, say, retry)
    except DownloadFailed as error:
        if newer:
            return newer[min(newer)]
        reason = (
            f"This machine has no {name} for PostgreSQL {major}, and it could not be downloaded: {error}. "
            f"Install the client programs of PostgreSQL {major}, and put them on PATH."
        )
        raise TakebackError("postgres_program", reason) from None


def major_of(program: Path) -> int:
    """A program's major version, or 0 if it is missing or does not work."""
    try:
        status = program.stat()
    except OSError:
        return 0
    return _ask_major(program, status.st_ino, status.st_ctime_ns)


@lru_cache
def _ask_major(program: Path, inode: int, changed: int) -> int:
    try:
        with program.open("rb") as file:
            if file.read(2) == b"#!":
                return 0  # Debian's pg_wrapper and the shims of version managers pick a version anew at each call.
        done = subprocess.run([program, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return 0
    match = re.search(rb"\(PostgreSQL\) (\d+)", done.stdout)
    return int(match[1]) if match else 0


def _candidates(name: str, major: int) -> Iterator[Path]:
    # A relative folder on PATH is part of whatever project we happen to be in.
    yield from (Path(folder, name) for folder in os.get_exec_path() if os.path.isabs(folder))
    for pattern in USUAL_FOLDERS:
        yield from (Path(folder, name) for folder in sorted(glob.glob(pattern)))
    yield _downloaded(major) / "bin" / name
    yield from sorted(cache().glob(f"postgresql-[0-9][0-9]/bin/{name}"))


def _downloaded(major: int) -> Path:
    return cache() / f"postgresql-{major}"


def _download(name: str, major: int, say: Callable[[str], None], retry: bool) -> Path:
    folder = _downloaded(major)
    program = folder / "bin" / name
    failure = folder.with_suffix(".failed")
    with locked(folder.with_suffix(".lock")):
        if major_of(program) == major:
            return program
        if not retry and (last := read_hint(failure)) and 0 <= time.time() - last["at"] < SECONDS_BETWEEN_DOWNLOADS:
            raise DownloadFailed(last["reason"])
        say(f"Downloading pg_dump and pg_restore for PostgreSQL {major} from conda-forge, once…")
        try:
            install(f"postgresql {major}.*", folder, name)
            if major_of(program) != major:
                raise DownloadFailed(f"{program} does not run here")
        except DownloadFailed as error:
            write_json(failure, {"at": time.time(), "reason": str(error)})
            raise
        failure.unlink(missing_ok=True)
    return program
