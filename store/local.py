"""The part of a run's folder that stays on its machine: what it knows of the databases that were only found."""

from contextlib import suppress
from pathlib import Path

from takeback.store import claims

FOLDER = "local"


def claimed_by(run_folder: Path) -> set[bytes]:
    """The blobs that were stored for that part."""
    with suppress(FileNotFoundError), (run_folder / FOLDER / claims.FILE_NAME).open("rb") as lines:
        return {digest for digest, _ in claims.in_lines(lines)}
    return set()
