"""Selects the changes of an action that some paths mean, as in `takeback undo PATH`."""

import os
from collections.abc import Iterable

from takeback.contract.text import printable
from takeback.effects.base.sqlite_files import database_of
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.paths import ancestors_of
from takeback.store.snapshots.trees import FOLDER, kind_of
from takeback.store.system.paths import is_within


def absolute(workspace: str, paths: list[str]) -> list[str]:
    return [os.path.normpath(os.path.join(workspace, path)) for path in paths]


def matching(changeset: Changeset, selectors: list[str]) -> set[str]:
    """Return the changes at or under absolute paths. A name that is not text may be given as it is shown."""
    if not selectors:
        return set(changeset.changes)

    def is_meant(path: str) -> bool:
        spellings = {path, database_of(path), printable(path)}
        return any(is_within(spelling, selector) for spelling in spellings for selector in selectors)

    return set(filter(is_meant, changeset.changes))


def touched(changeset: Changeset, workspace: str, given: Iterable[str]) -> set[str]:
    """Return those of the given paths at or under which something changed."""
    spellings = {spelling for path in changeset.changes for spelling in (path, database_of(path), printable(path))}
    places = spellings | {folder for path in spellings for folder in ancestors_of(path)} | {"/"}
    return {path for path in given if absolute(workspace, [path])[0] in places}


def with_their_folders(changeset: Changeset, paths: set[str]) -> set[str]:
    """Return those changes, and the folders that have to come back for them."""
    changes = changeset.changes
    if len(paths) == len(changes):
        return paths
    above = {folder for path in paths if changes[path].before for folder in ancestors_of(path)}
    return paths | {
        folder
        for folder in above & changes.keys()
        if kind_of(changes[folder].before) == FOLDER != kind_of(changes[folder].after)
    }


class Footprint:
    """The paths that some actions changed, and the folders that they made."""

    def __init__(self) -> None:
        self._paths: set[str] = set()
        self._folders: set[str] = set()

    def add(self, changeset: Changeset) -> None:
        for path, (before, after) in changeset.changes.items():
            self._paths.add(path)
            if kind_of(after) == FOLDER != kind_of(before):
                self._folders.add(path)

    def is_built_on_by(self, later: Changeset) -> bool:
        return any(path in self._paths or not self._folders.isdisjoint(ancestors_of(path)) for path in later.changes)
