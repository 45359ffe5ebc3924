"""Find and remove the files of a run or a step that may hold credentials, or what people typed in confidence."""

import os
from collections.abc import Iterator
from pathlib import Path

from takeback.store.secrets import seen
from takeback.store.system.atomic_files import remove

_WHOLE = ("secrets.json", seen.FILE_NAME, "policy.json", "messages", "supervisor.log")
_HALF_WRITTEN = ".*.tmp"
_CONVERSATIONS = ("home", ".gemini", "tmp")
"""In an adapter's folder. Gemini CLI keeps them there if the user's own home had no place for them."""


def files_in(folder: Path) -> list[Path]:
    """List such files in a folder. A run's spec is not among them, since the rest of it stays."""
    found = [folder / name for name in _WHOLE if os.path.lexists(folder / name)]
    found += folder.glob(_HALF_WRITTEN)
    found += _entries(folder / "launches")
    for adapter_folder in _entries(folder / "agents"):
        conversations = adapter_folder.joinpath(*_CONVERSATIONS)
        has_own = conversations.is_dir() and conversations.resolve().is_relative_to(folder.resolve())
        found += _beside(adapter_folder, _CONVERSATIONS) if has_own else [adapter_folder]
    return found


def remove_from(folder: Path) -> None:
    for path in files_in(folder):
        remove(path)


def _beside(folder: Path, kept: tuple[str, ...]) -> Iterator[Path]:
    """Yield all in a folder that is not on the way to the path `kept`, or in it."""
    for name in kept:
        yield from (entry for entry in _entries(folder) if entry.name != name)
        folder /= name


def _entries(folder: Path) -> list[Path]:
    return list(folder.iterdir()) if folder.is_dir() else []
