"""Plans the revert of git's index. What has been staged since stays staged."""

import os
from collections.abc import Iterable
from contextlib import suppress

from takeback.contract.text import some
from takeback.effects.files.git import index
from takeback.effects.files.git.history import PRUNED, History
from takeback.effects.files.plan.planner import CHANGED_SINCE, FilePlan, why_unprotected


def plan_index(plan: FilePlan, path: str, history: History) -> None:
    _take_back_staging(plan, path)
    if plan.writes.get(path) and not history.is_stored:
        with suppress(index.UnreadableIndex):
            now, result = (index.load(plan.disk.blobs, it)[0] for it in (plan.disk.entry(path), plan.writes[path]))
            returning = index.objects_in(result).items() - index.objects_in(now).items()
            lost = history.missing([id for id, _ in returning])
            if lost:
                plan.leave(path, PRUNED.format(f"what was staged for {_names(n for id, n in returning if id in lost)}"))


def _take_back_staging(plan: FilePlan, path: str) -> None:
    before, after = plan.changeset.sides(path)
    now = plan.disk.entry(path)
    if f"{path}.lock" not in plan.changeset.changes and plan.disk.entry(f"{path}.lock") and not plan.force:
        return plan.leave(path, "git is using it (index.lock exists)")
    if now is None or now in (before, after) or why_unprotected(before, now):
        return plan.restore(path)
    try:
        (was, _), (became, _), (is_now, algorithm) = (index.load(plan.disk.blobs, e) for e in (before, after, now))
    except index.UnreadableIndex:
        return plan.write(path, before) if plan.force else plan.leave(path, CHANGED_SINCE)
    result, conflicts = index.take_back(was, became, is_now, plan.force)
    if conflicts and not plan.force:
        plan.leave(path, f"{_names(conflicts)} has been staged again since")
    elif conflicts or index.staged(result) == index.staged(was):
        plan.write(path, before)
    elif result != is_now:
        plan.write(path, plan.disk.keep(index.serialize(result, algorithm), now.mode))


def _names(paths: Iterable[bytes]) -> str:
    return some(sorted(map(os.fsdecode, paths)))
