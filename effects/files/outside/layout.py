"""Where a run keeps what it knows of files outside its workspace."""

import os
from contextlib import suppress

SPOOLS = "local/outside"
"""In the run's folder. Nothing under `local` reaches a shared store."""


def made_folder(run_folder: str | os.PathLike[str]) -> str:
    """Return the folder, which is made if need be. That of a run which has been dropped is not made again."""
    folder = os.fspath(run_folder)
    for name in SPOOLS.split("/"):
        folder = f"{folder}/{name}"
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700)
    return folder
