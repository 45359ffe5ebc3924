"""Tells what a run has created in a temporary folder from what was there. It runs in the tracer."""

import json
import os
from contextlib import suppress
from functools import lru_cache

from takeback.effects.files.outside.layout import made_folder

_FILE = "scratch"
_FOLDERS_REMEMBERED = 1024


class ScratchFiles:
    """Marks the topmost paths that the run has made there, and those that it has found there and removed.

    What it makes in the place of the latter is followed, or that could not come back. The marks are in a file too, for
    the run's other tracers.
    """

    def __init__(self, run_folder: str) -> None:
        self._fd = os.open(f"{made_folder(run_folder)}/{_FILE}", os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        self._read = 0
        self._is_made: dict[str, dict[str, bool]] = {}
        """By folder and name, so that a folder's marks go with it."""
        self._leaving: list[str] = []
        self._is_in_project = lru_cache(_FOLDERS_REMEMBERED)(self._look_for_project)
        self._catch_up()

    def is_scratch(self, path: str, temporary: str) -> bool:
        """Whether the run has made a path, or a folder above it."""
        return self._nearest_mark(path, temporary) or (self._catch_up() and bool(self._nearest_mark(path, temporary)))

    def create(self, path: str, temporary: str) -> bool:
        """Note that the run makes a path, and return whether that is scratch."""
        if (is_made := self._nearest_mark(path, temporary)) is not None:
            return is_made
        if self._is_in_project(path.rpartition("/")[0], temporary):
            return False
        self._mark(path, True)
        return True

    def remove(self, path: str, is_scratch: bool) -> None:
        """Note that the run tries to delete a path, or to move it away."""
        folder, _, name = path.rpartition("/")
        if not is_scratch:
            self._mark(path, False)
        elif name in self._is_made.get(folder, ()):
            self._leaving.append(path)

    def forget_removed(self) -> None:
        """Drop the marks of scratch files that have gone, since somebody else may use their names next."""
        while self._leaving:
            if not os.path.lexists(path := self._leaving.pop()):
                self._mark(path, None)

    def close(self) -> None:
        self.forget_removed()
        os.close(self._fd)

    def _nearest_mark(self, path: str, temporary: str) -> bool | None:
        while len(path) > len(temporary):
            path, _, name = path.rpartition("/")
            if (marks := self._is_made.get(path)) and name in marks:
                return marks[name]
        return None

    def _look_for_project(self, folder: str, temporary: str) -> bool:
        """Whether a folder lies in a git repository that was there. Half of a commit must not be taken back."""
        if len(folder) <= len(temporary):
            return False
        is_bare = os.path.isfile(f"{folder}/HEAD") and os.path.isdir(f"{folder}/objects")
        return is_bare or os.path.lexists(f"{folder}/.git") or self._is_in_project(os.path.dirname(folder), temporary)

    def _mark(self, path: str, is_made: bool | None) -> None:
        self._apply(path, is_made)
        with suppress(OSError):  # A later launch then takes it for somebody else's, and stores it.
            os.write(self._fd, f"\n{json.dumps([path, is_made])}\n".encode())

    def _apply(self, path: str, is_made: bool | None) -> None:
        folder, _, name = path.rpartition("/")
        self._is_made.pop(path, None)
        if is_made is not None:
            self._is_made.setdefault(folder, {})[name] = is_made
        elif (marks := self._is_made.get(folder)) is not None:
            marks.pop(name, None)

    def _catch_up(self) -> bool:
        """Read the marks that have been added to the file, and return whether there were any."""
        start = self._read
        while lines := os.pread(self._fd, 1 << 16, self._read).rpartition(b"\n")[0]:
            self._read += len(lines) + 1
            for line in filter(None, lines.split(b"\n")):
                with suppress(ValueError):  # A full disk has left a part of one.
                    self._apply(*json.loads(line))
        return self._read > start
