"""Which of an action's changes some paths mean."""

import os

from takeback.contract.text import printable
from takeback.effects.changeset import Changeset, ancestors_of
from takeback.effects.sqlite_files import database_of
from takeback.store.locks import is_within
from takeback.store.trees import FOLDER, kind_of


def absolute(workspace: str, paths: list[str]) -> list[str]:
    return [os.path.normpath(os.path.join(workspace, path)) for path in paths]


def matching(changeset: Changeset, selectors: list[str]) -> set[str]:
    """The changes at or under absolute paths. A name that is not text may be given as it is shown."""
    if not selectors:
        return set(changeset.changes)

    def is_meant(path: str) -> bool:
        spellings = {path, database_of(path), printable(path)}
        return any(is_within(spelling, selector) for spelling in spellings for selector in selectors)

    return set(filter(is_meant, changeset.changes))


def with_their_folders(changeset: Changeset, paths: set[str]) -> set[str]:
    """Those changes, and the folders that have to come back for them."""
    changes = changeset.changes
    if len(paths) == len(changes):
        return paths
    above = {folder for path in paths if changes[path].before for folder in ancestors_of(path)}
    return paths | {
        folder
        for folder in above & changes.keys()
        if kind_of(changes[folder].before) == FOLDER != kind_of(changes[folder].after)
    }


def builds_on(later: Changeset, earlier: Changeset) -> bool:
    made = {path for path, (before, after) in earlier.changes.items() if kind_of(after) == FOLDER != kind_of(before)}
    return any(path in earlier.changes or not made.isdisjoint(ancestors_of(path)) for path in later.changes)
