"""A path belongs to one kind of effect: what changes within a claimed database file is SQL, not a file change."""

from takeback.effects.changeset import Changeset
from takeback.effects.sqlite_files import database_of
from takeback.store.trees import FILE, kind_of


def without_claimed(changeset: Changeset, claimed: list[str]) -> Changeset:
    """To make, delete or replace such a file is still a file change."""
    kept = {path for path in claimed if {*map(kind_of, changeset.sides(path))} == {FILE}}
    return changeset.only(path for path in changeset.changes if database_of(path) not in kept)


def claim_for(home: str, key: str, path: str) -> None:
    """For a tracked connection, which calls this in a process of its own."""
    from pathlib import Path

    from takeback.effects.workspace import Workspace
    from takeback.store.home import Home
    from takeback.store.runs import StoredRun

    run = StoredRun(Home(Path(home)), key)
    with run.recorder.transaction() as log:
        Workspace(run).claim(log, path)
