"""The marker file of a run or a step that has closed for good. Its mtime is the time of the close."""

import os
from contextlib import suppress
from pathlib import Path

from takeback.store.system.atomic_files import open_private

_MARK = "closed"


def note_closed(folder: Path, at: float | None = None) -> None:
    with suppress(OSError):  # Without it, the folder is only kept for longer.
        os.close(open_private(folder / _MARK, os.O_WRONLY))
        os.utime(folder / _MARK, None if at is None else (at, at))


def closed_at(folder: Path) -> float | None:
    with suppress(FileNotFoundError):
        return (folder / _MARK).stat().st_mtime
    return None
