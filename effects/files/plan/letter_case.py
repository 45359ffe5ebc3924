"""Guards a plan on file systems that ignore case, as macOS's does. There, deleting `readme` would delete `README`."""

import os
import stat
import unicodedata

from takeback.effects.files.plan.planner import FilePlan


def spare_respelled(plan: FilePlan) -> None:
    """Never delete a path that is only another spelling of one that has to come back."""
    deletions = [path for path, entry in plan.writes.items() if entry is None]
    if not deletions:
        return
    returning = {
        _caseless(path): path for path, (before, after) in plan.changeset.changes.items() if before and not after
    }
    for path in deletions if returning else ():
        twin = returning.get(_caseless(path), path)
        if twin == path or not _are_one(plan, path, twin):
            continue
        if _is_spelled_so(path, twin):
            plan.leave(path, "only the spelling of its name was changed: rename it back, then try again")
            plan.leave(twin, "")
        else:
            del plan.writes[path]


def _caseless(path: str) -> str:
    return unicodedata.normalize("NFD", path).casefold()


def _are_one(plan: FilePlan, path: str, twin: str) -> bool:
    one, other = plan.disk.statuses.get(path), plan.disk.statuses.get(twin)
    return bool(one and other and os.path.samestat(one, other) and (stat.S_ISDIR(one.st_mode) or one.st_nlink == 1))


def _is_spelled_so(path: str, twin: str) -> bool:
    names = path.split("/")
    pairs = enumerate(zip(names, twin.split("/"), strict=True))
    return any(name != other and name in os.listdir("/".join(names[:depth]) or "/") for depth, (name, other) in pairs)
