"""The texts of people's messages to a run's agent, as they were typed. Temporal gets only references to them."""

import os
from pathlib import Path

from takeback.store.system.atomic_files import read_hint, write_json


class MessageTexts:
    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder / "messages"

    def keep(self, text: str) -> str:
        """Store a text, and return its reference. That is random, since a digest would confirm a guessed password."""
        ref = os.urandom(16).hex()
        write_json(self._path(ref), text)
        return ref

    def read(self, ref: str) -> str | None:
        """Return a text, or None if it is gone or damaged."""
        text = read_hint(self._path(ref))
        return text if isinstance(text, str) else None

    def discard(self, ref: str) -> None:
        self._path(ref).unlink(missing_ok=True)

    def _path(self, ref: str) -> Path:
        return self.folder / f"{ref}.json"
