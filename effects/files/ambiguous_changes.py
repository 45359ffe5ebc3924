"""Finds changes that may be a person's: recorded late, as after a crash, or beside a command in the background.

Only force reverts them. Their stored name is `doubtful`.
"""

import os
from contextlib import suppress
from dataclasses import replace

from takeback.effects.base.sqlite_files import database_of
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.git.reftable import list_of
from takeback.effects.files.git.reftable_conversion import is_in_tables
from takeback.effects.files.git.repository import repositories
from takeback.store.snapshots.trees import FOLDER, kind_of

AMBIGUOUS = "nothing shows that the run changed it, so the change may be yours"
_APART = ("refs/", "logs/refs/", "packed-refs", "config", "hooks/", "index", "worktrees")
"""These can stay while the rest of a repository goes back."""


def mark_late_changes(changeset: Changeset, last_seen_ns: int) -> Changeset:
    """Mark the files that were written after a moment as ambiguous.

    Deletions and folders are not: bringing back what was deleted harms nobody, and a folder goes only when it is empty.
    """
    late = set()
    for path, (_, after) in changeset.changes.items():
        with suppress(OSError):
            if after and after.kind != FOLDER and os.lstat(path).st_ctime_ns > last_seen_ns:
                late.add(path)
    for git_dir, names in repositories(changeset).items():
        with suppress(OSError):  # Refs in a reftable have no times of their own.
            if os.lstat(list_of(git_dir)).st_ctime_ns > last_seen_ns:
                late |= {f"{git_dir}/{name}" for name in names if is_in_tables(name)}
    return replace(changeset, doubtful=changeset.doubtful | late)


def is_all_ambiguous(changeset: Changeset) -> bool:
    left = left_alone(changeset)
    rest = (change for path, change in changeset.changes.items() if path not in left)
    return bool(left) and all(kind_of(change.after or change.before) == FOLDER for change in rest)


def left_alone(changeset: Changeset) -> dict[str, str]:
    """Return the ambiguous changes, with all that is only valid together with them, each with the reason."""
    doubtful = changeset.doubtful & changeset.changes.keys()
    if not doubtful:
        return {}
    databases = set(map(database_of, doubtful))
    left = {path: AMBIGUOUS if path in doubtful else "" for path in changeset.changes if database_of(path) in databases}
    for git_dir, names in repositories(changeset).items():
        paths = [f"{git_dir}/{name}" for name in names]
        if any(f"{git_dir}/{name}" in doubtful and not name.startswith(_APART) for name in names):
            left |= {**dict.fromkeys(paths, ""), git_dir: AMBIGUOUS}
    return left
