"""Finds changes that a file watcher was not told of: writes through a hard link from outside, or a memory map."""

import os
from pathlib import Path

from takeback.effects.files.changeset import Changeset
from takeback.effects.files.paths import ancestors_of, parent_of
from takeback.store.runs.trace_record import TraceRecord

LABEL = "Changes that the file watcher missed"
_CLOCK_TICK_NS = 10**7
_COARSE_TICK_NS = 2 * 10**9


def made_before(changeset: Changeset, moment_ns: int) -> Changeset:
    """Keep the changes that were already there at a moment. A moved folder's files only seem so."""

    def is_older(path: str) -> bool:
        try:
            changed = os.lstat(path).st_ctime_ns
        except OSError:
            return bool(path) and is_older(parent_of(path))
        return changed < moment_ns - (_CLOCK_TICK_NS if changed % 10**9 else _COARSE_TICK_NS)

    def folders_above(path: str) -> list[str]:
        return [each for each in ancestors_of(path) if each not in changeset.after.roots and changeset.after.get(each)]

    return changeset.only(
        path for path in changeset.changes if is_older(path) and all(map(is_older, folders_above(path)))
    )


def written_by_run(changeset: Changeset, run_folder: Path) -> Changeset:
    """Keep the changes in files that the tracer has seen the run change in place, under any name."""
    if not changeset.changes:
        return changeset
    changes = TraceRecord(run_folder).changes()
    inodes = {each.before.inode for each in changes if each.before and each.kind in ("write", "metadata")}
    return changeset.only(path for path, (before, _) in changeset.changes.items() if before and before.inode in inodes)
