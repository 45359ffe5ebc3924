"""Applies the verdicts on single paths to SQLite databases, whose files are only valid together."""

from takeback.effects.authorship.one_path import PathVerdict
from takeback.effects.base.sqlite_files import SIDE_FILES, database_of, holds_a_database, members_of
from takeback.effects.files.changeset import Changeset
from takeback.store.snapshots.trees import Change


def settle(changeset: Changeset, verdicts: dict[str, PathVerdict]) -> None:
    """Give a database with side files to whoever wrote rows in it. If both did, it is mixed as a whole."""
    for database in {database_of(path) for path in verdicts if path.endswith(SIDE_FILES)}:
        members = {path: verdicts[path] for path in members_of(database) if path in verdicts}
        if not (any(it.own for it in members.values()) and any(it.is_shared for it in members.values())):
            continue
        if not any(holds_a_database(changeset.blobs, side) for side in changeset.sides(database)):
            continue
        writers = {path: it for path, it in members.items() if _holds_rows(path, it.own, changeset.sides(path))}
        is_own = any(it.own for it in writers.values())
        is_mixed = is_own and any(it.is_shared for it in writers.values())
        if is_mixed and writers.keys() == {database}:  # With no log in use, it is a file like any other.
            verdicts.update(dict.fromkeys(members.keys() - {database}, PathVerdict(None)))
            continue
        for path in members:
            change = changeset.changes.get(path) if is_own else None
            verdicts[path] = PathVerdict(change, path in writers and (is_mixed or not is_own), is_mixed)


def _holds_rows(path: str, *changes: Change | None) -> bool:
    """Whether changes to a file can be of rows. Any reader makes and removes the shared memory and an empty log."""
    sides = (side for change in changes if change for side in change)
    return not path.endswith("-shm") and any(side and side.size for side in sides)
