"""Makes a plan fit the folders around it: a write needs its folder, and only an empty folder can go."""

import os

from takeback.effects.files.paths import ancestors_of, parent_of
from takeback.effects.files.plan.planner import FilePlan, why_out_of_reach, why_unprotected
from takeback.store.snapshots.trees import FOLDER, Entry, kind_of
from takeback.store.system.paths import is_within


def settle_folders(plan: FilePlan) -> None:
    for path in sorted(plan.writes):
        if plan.writes.get(path) is not None:
            _need_folder(plan, path)
    troubled = {folder for path in plan.problems for folder in ancestors_of(path)}
    for path in sorted(plan.writes, reverse=True):
        if kind_of(plan.disk.entry(path)) == FOLDER != kind_of(plan.writes[path]):
            _need_empty(plan, path, path in troubled)
            if path in plan.problems:
                troubled.update(ancestors_of(path))


def _need_folder(plan: FilePlan, path: str) -> None:
    missing = []
    for folder in ancestors_of(path):
        if kind_of(plan.outcome(folder)) == FOLDER:
            break
        missing.append(folder)
    if not missing:
        return
    changeset = plan.changeset
    covered = changeset.is_outside(path) or any(is_within(missing[-1], root) for root in changeset.before.roots)
    if missing[-1] in plan.problems:
        plan.leave(path, "")
    elif not plan.force or not covered or why_unprotected(*map(plan.disk.entry, missing)):
        plan.leave(path, "its folder has been removed or replaced since")
    else:
        for folder in missing:
            known = plan.changeset.before.get(folder)
            plan.write(folder, known.bare() if known and known.kind == FOLDER else Entry(FOLDER, 0o755))


def _need_empty(plan: FilePlan, folder: str, holds_a_problem: bool) -> None:
    if folder in plan.disk.mount_points:
        return plan.leave(folder, "it is a mount point")
    try:
        staying = [child for child in plan.disk.children(folder) if plan.writes.get(child, True) is not None]
        caches = [child for child in staying if _is_cache(plan, child)]
        staying = [child for child in staying if child not in caches]
        must_go = plan.writes[folder] is not None
        may_clear = must_go and plan.force and not holds_a_problem
        if staying and may_clear:
            _clear(plan, staying)
            staying = []
    except OSError as error:
        return plan.leave(folder, error.strerror or str(error))
    if not staying:
        plan.caches[folder] = caches
    elif holds_a_problem:
        plan.leave(folder, "")
    elif must_go:
        plan.leave(folder, "it is a folder that now holds other files")
    else:
        del plan.writes[folder]
        if not any(parent_of(kept) == folder for kept in plan.kept_folders):
            plan.kept_folders.append(folder)


def _is_cache(plan: FilePlan, path: str) -> bool:
    if not plan.disk.scope.is_cache(os.fsencode(path)) or kind_of(plan.disk.entry(path)) != FOLDER:
        return False
    return not any(is_within(point, path) for point in plan.disk.mount_points)


def _clear(plan: FilePlan, paths: list[str]) -> None:
    """Delete what stands in the way of a forced revert, unless the store could not bring some of it back."""
    doomed = list(paths)
    for path in doomed:
        if why := why_out_of_reach(plan.disk.entry(path)):
            raise OSError(f"it holds {path}, which is {why}")
        doomed += plan.disk.children(path)
    plan.writes.update(dict.fromkeys(doomed))
