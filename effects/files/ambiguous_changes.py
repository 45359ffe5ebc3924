"""Finds changes that may be a person's: recorded late, as after a crash, or beside a command in the background.

Only force reverts them. Their stored name is `doubtful`. The tracer's record adds two kinds: mixed changes, and those
of unknown origin.
"""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from takeback.effects.base.sqlite_files import database_of
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.git.reftable import list_of
from takeback.effects.files.git.reftable_conversion import is_in_tables
from takeback.effects.files.git.repository import repositories
from takeback.effects.files.plan.planner import FilePlan, why_unprotected
from takeback.store.snapshots.trees import FOLDER, kind_of

AMBIGUOUS = "nothing shows that the run changed it, so the change may be yours"
MIXED = "both the run and another process changed it, and the two changes cannot be separated"
_OVERWRITTEN = "it is back as another process left it, which holds an earlier change of the run's"
_UNKNOWN = "the change may be the run's or yours, because {}. An undo that names the path takes it"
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


def left_alone(changeset: Changeset, force: bool = False) -> dict[str, str]:
    """Return the ambiguous changes, with all that is only valid together with them, each with the reason."""
    doubtful = changeset.changes.keys() & (changeset.unknown if force else changeset.doubtful)
    if not doubtful:
        return {}
    databases = set(map(database_of, doubtful))
    members = (path for path in changeset.changes if database_of(path) in databases)
    left = {path: _why(changeset, path) if path in doubtful else "" for path in members}
    for git_dir, names in repositories(changeset).items():
        paths = [f"{git_dir}/{name}" for name in names]
        whole = (path for path, name in zip(paths, names, strict=True) if not name.startswith(_APART))
        if cause := next((path for path in whole if path in doubtful), None):
            left |= {**dict.fromkeys(paths, ""), git_dir: _why(changeset, cause)}
    return left


def _why(changeset: Changeset, path: str) -> str:
    if path in changeset.unknown:
        return _UNKNOWN.format(changeset.unknown[path])
    return MIXED if path in changeset.mixed else AMBIGUOUS


def as_own(changeset: Changeset, paths: Collection[str]) -> Changeset:
    """Count those changes of unknown origin as the run's, because a person has named them."""
    named = changeset.unknown.keys() & set(paths)
    if not named:
        return changeset
    unknown = {path: why for path, why in changeset.unknown.items() if path not in named}
    return replace(changeset, unknown=unknown, doubtful=changeset.doubtful - named)


def return_overwritten(plan: FilePlan, changeset: Changeset) -> None:
    """Bring back another process's version of each mixed file that the run then wrote over. It stays stuck."""
    for path in changeset.mixed & changeset.context.keys() & changeset.changes.keys() & plan.problems.keys():
        version = changeset.context[path]
        now = plan.disk.entry(path)
        is_one_file = FOLDER not in (kind_of(version), kind_of(now)) and not why_unprotected(version, now)
        if is_one_file and now in (version, changeset.changes[path].after):
            plan.problems[path] = _OVERWRITTEN
            plan.fall_short(path, version, None)
