"""The secrets that a run was not started with, but that its hooks, `checkpoint`, `track` or MCP server have seen.

The file goes when the run closes, and their digests stay.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from takeback.store.runs.closed_marker import closed_at
from takeback.store.system.atomic_files import read_hint, write_json
from takeback.store.system.file_locks import locked

FILE_NAME = "seen-secrets.json"


def read(folder: Path) -> set[str]:
    return set(read_hint(folder / FILE_NAME) or ())


def add(folder: Path, secrets: Iterable[str]) -> None:
    """Add to a run's seen secrets. It writes only if one is new, so a hook can call it."""
    new = set(secrets) - read(folder)
    if not new or closed_at(folder):
        return
    path = folder / FILE_NAME
    with suppress(OSError), locked(path.with_suffix(".lock")):  # A full disk is reported by what writes the log.
        write_json(path, sorted(read(folder) | new))
