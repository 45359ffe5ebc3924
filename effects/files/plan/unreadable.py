"""Plans a folder that could not be read when its action ended, so that nobody knows what changed in it."""

import os

from takeback.effects.files.plan.planner import FilePlan, why_out_of_reach, why_unprotected
from takeback.store.snapshots.trees import FOLDER, UNPROTECTED, kind_of


def plan_unseen_folders(plan: FilePlan, paths: set[str]) -> set[str]:
    """Plan each by comparing all that it holds now with all that it held, and return their paths."""
    dealt_with = set()
    for path in sorted(paths):
        before, after = plan.changeset.changes[path]
        if kind_of(after) == UNPROTECTED != kind_of(before) and FOLDER in map(kind_of, (before, plan.disk.entry(path))):
            dealt_with.add(path)
            try:
                _plan_whole(plan, path)
            except PermissionError as error:
                plan.leave(path, f"not protected, because it cannot be read: {error.strerror}")
    return dealt_with


def _plan_whole(plan: FilePlan, top: str) -> None:
    disk = plan.disk
    wanted = dict(plan.changeset.before.walk(top))
    present = [top]
    for path in present:
        present += [
            child
            for child in disk.children(path)
            if not disk.scope.leaves_out(os.fsencode(child), kind_of(disk.entry(child)) == FOLDER)
        ]
    differing = sorted(path for path in {*wanted, *present} if wanted.get(path) != disk.entry(path))
    is_new_and_empty = present == [top] and not wanted
    if why := why_out_of_reach(*map(disk.entry, differing)) or why_unprotected(*map(wanted.get, differing)):
        plan.leave(top, why)
    elif differing and not plan.force and not is_new_and_empty:
        plan.leave(top, "it was not protected when the action ended, so whose changes it holds is not known")
    else:
        for path in differing:
            plan.write(path, wanted.get(path))
