"""The copy of a run's state from which its workflow can be started again, if the embedded server loses it."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from takeback.store.system.atomic_files import (
    open_private,
    read_hint,
    sync_file,
    sync_folder,
    write_all,
    write_file,
    write_json,
)

FILE_NAME = "state"
_RESET = "reset"


def read(run_folder: Path) -> dict[str, Any] | None:
    """Read the copy: the `setup` of a run whose workflow has not run yet, or else the contract's `SavedRun`."""
    saved: dict[str, Any] | None = read_hint(run_folder / FILE_NAME)
    return saved


def exists(run_folder: Path) -> bool:
    return (run_folder / FILE_NAME).exists()


def is_closed(saved: dict[str, Any]) -> bool:
    return bool(saved.get("state", {}).get("closed"))


def create(run_folder: Path, saved: dict[str, Any]) -> None:
    """Write the first copy, unless the workflow has written one, which is newer."""
    with suppress(FileExistsError):
        fd = open_private(run_folder / FILE_NAME, os.O_WRONLY | os.O_EXCL)
        try:
            write_all(fd, json.dumps(saved).encode())
        finally:
            os.close(fd)


def replace(run_folder: Path, saved: bytes) -> None:
    """Write a newer copy, without syncing it. If that fails the old one goes, since it would tell what is not so."""
    try:
        write_file(run_folder / FILE_NAME, saved, durable=False)
    except OSError:
        with suppress(OSError):
            discard(run_folder)


def sync(run_folder: Path) -> None:
    """Make the copy outlast a power cut, before the order in it is carried out."""
    with suppress(OSError), (run_folder / FILE_NAME).open("rb") as file:
        sync_file(file.fileno())
        sync_folder(run_folder)


def discard(run_folder: Path) -> None:
    (run_folder / FILE_NAME).unlink(missing_ok=True)


def note_reset(run_folder: Path, execution: str) -> None:
    """Note that Temporal's reset has made the execution with this run id, which knows less than the saved state."""
    write_json(run_folder / _RESET, execution, durable=False)


def reset_execution(run_folder: Path) -> str | None:
    execution: str | None = read_hint(run_folder / _RESET)
    return execution


def forget_reset(run_folder: Path) -> None:
    (run_folder / _RESET).unlink(missing_ok=True)
