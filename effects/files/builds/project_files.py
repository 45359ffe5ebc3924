"""Reads the files that say what a project builds, as they are on disk and on both sides of a changeset."""

import os
from collections.abc import Iterator
from contextlib import suppress

from takeback.effects.files.changeset import Changeset
from takeback.effects.files.paths import parent_of
from takeback.store.blobs.store import Damaged
from takeback.store.snapshots.chunks import stored_bytes, stored_chunks
from takeback.store.snapshots.trees import FILE, Entry
from takeback.store.system.plain_files import MEGABYTE, open_plain, read_plain

LARGEST_MB = 64


class ProjectFiles:
    """Every known version of a project's files.

    An action may have deleted a Makefile, or a person the folder with the tag, so any version counts.
    """

    def __init__(self, changeset: Changeset | None = None) -> None:
        self._changeset = changeset
        self._changes = changeset.changes if changeset else {}
        self._changed_in: dict[str, set[str]] = {}
        for path in self._changes:
            folder, _, name = path.rpartition("/")
            self._changed_in.setdefault(folder, set()).add(name)
        self._is_on_disk: dict[str, bool] = {}

    def has(self, path: str) -> bool:
        return path in self._changes or os.path.lexists(path) or bool(self._stored(path))

    def names(self, folder: str) -> set[str]:
        found = set(self._changed_in.get(folder, ()))
        with suppress(OSError):
            found.update(os.listdir(folder))
        return found

    def versions(self, path: str) -> set[bytes]:
        found = set()
        for entry in self._stored(path):
            if self._changeset and entry.kind == FILE and entry.size <= LARGEST_MB * MEGABYTE:
                with suppress(Damaged):
                    found.add(stored_bytes(self._changeset.blobs, entry))
        with suppress(OSError):
            found.add(read_plain(path, LARGEST_MB))
        return found

    def texts(self, path: str) -> list[str]:
        return [os.fsdecode(version) for version in self.versions(path)]

    def is_executable(self, path: str) -> bool:
        return any(entry.mode & 0o111 for entry in self._stored(path)) or os.access(path, os.X_OK)

    def beginnings(self, path: str, size: int) -> Iterator[bytes]:
        for entry in self._stored(path):
            if self._changeset and entry.kind == FILE:
                with suppress(Damaged):
                    yield next(stored_chunks(self._changeset.blobs, entry))[:size]
        with suppress(OSError), open_plain(path) as file:
            yield file.read(size)

    def _stored(self, path: str) -> list[Entry]:
        """Return the stored versions of a path.

        Snapshots are read only for a folder that has gone, since a long revert asks this very often.
        """
        if path in self._changes:
            return [entry for entry in self._changes[path] if entry]
        folder = parent_of(path)
        if folder not in self._is_on_disk:
            self._is_on_disk[folder] = os.path.isdir(folder or "/")
        if self._changeset and not self._is_on_disk[folder]:
            with suppress(Damaged):
                return [entry for entry in self._changeset.sides(path) if entry]
        return []
