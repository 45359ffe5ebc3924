"""Plans paths of which the store has no copy.

Moved, they are moved back. None is deleted, unless it has filled the disk.
"""

from takeback.effects.files.changeset import Changeset
from takeback.effects.files.disk import Disk
from takeback.effects.files.paths import ancestors_of, parent_of
from takeback.effects.files.plan.planner import FilePlan
from takeback.store import disk_reserve
from takeback.store.snapshots.stat_cache import identity, stamp
from takeback.store.snapshots.trees import FILE, FOLDER, UNPROTECTED, Entry, kind_of

IGNORED_WHY = b"it is ignored"
MOVED_IN = "it seems to come from a place that is not protected, and may be the only copy. Move it away"


def plan_unstored(plan: FilePlan) -> set[str]:
    """Plan the unprotected paths in a changeset, and return those that it has dealt with."""
    changes = plan.changeset.changes
    dealt_with = set()
    unprotected = {path: change for path, change in changes.items() if UNPROTECTED in map(kind_of, change)}
    arrived = {after.inode: path for path, (_, after) in unprotected.items() if after and after.kind == UNPROTECTED}
    has_lost_some = False
    for path, (before, after) in unprotected.items():
        if before is None or before.kind != UNPROTECTED or not before.inode:
            continue
        place = arrived.get(before.inode)
        if _is_at(plan, path, before, exactly=place in (None, path) and after is not None):
            dealt_with.add(path)
            plan.disk.take_as(path, before)
        elif place and place != path and _can_move_back(plan, path, place, before):
            dealt_with |= {path, place}
            plan.disk.take_as(place, changes[place].after or before)
            plan.writes[path] = before
            plan.writes[place] = None
            plan.renames[path] = place
        else:
            has_lost_some = True
    for path, (before, after) in unprotected.items():
        if path in dealt_with or not after or after.kind != UNPROTECTED:
            continue
        if after.ref == IGNORED_WHY:
            dealt_with.add(path)
            if _is_at(plan, path, after):
                plan.leave(path, "it is ignored, and could not be moved back")
        elif kind_of(before) in (None, FILE) and _is_untouched(plan, path, after):
            if kind_of(plan.disk.entry(path)) == FILE:
                dealt_with.add(path)  # There is space for a copy by now.
                plan.write(path, before)
            elif not has_lost_some and path not in plan.changeset.moved_from and _fills_the_disk(plan, path):
                dealt_with.add(path)
                plan.write(path, before)
                plan.discarded.add(path)
    return dealt_with


def _is_at(plan: FilePlan, path: str, entry: Entry, exactly: bool = False) -> bool:
    """Whether an entry is at a path. `exactly` also rules out a change that has kept its size and its time."""
    if path in plan.disk.assumed:
        assumed = plan.disk.assumed[path]
        return assumed is not None and assumed.inode == entry.inode and (not exactly or assumed == entry)
    if exactly:
        return _is_untouched(plan, path, entry)
    status = plan.disk.status(path)
    if status is None or entry.ref == IGNORED_WHY:
        return status is not None and status.st_ino == entry.inode
    return (identity(status), status.st_mode & 0o7777) == (entry.inode, entry.mode)


def _is_untouched(plan: FilePlan, path: str, entry: Entry) -> bool:
    status = plan.disk.status(path)
    return status is not None and stamp(status) % 2**64 == entry.size


def _can_move_back(plan: FilePlan, path: str, place: str, entry: Entry) -> bool:
    is_free = plan.disk.assumed[path] is None if path in plan.disk.assumed else plan.disk.status(path) is None
    return is_free and plan.changeset.changes[place].before is None and _is_at(plan, place, entry)


def _fills_the_disk(plan: FilePlan, path: str) -> bool:
    return path in plan.disk.unstored and disk_reserve.free_space(parent_of(path)) < disk_reserve.NEARLY_FULL


def keep_only_copies(plan: FilePlan) -> None:
    """Keep what was moved in from where no snapshot sees, unless it is back there."""
    changeset = plan.changeset
    for path, origin in changeset.moved_from.items():
        if path not in plan.writes or plan.disk.entry(path) is None or path in plan.renames.values():
            continue
        if not origin:
            # Not even force takes the very file. It takes one that the revert of a later action has written.
            if not plan.force or _is_the_one_moved(plan, path):
                plan.leave(path, MOVED_IN)
        elif origin in plan.problems:
            plan.leave(path, "")
        elif plan.outcome(origin) is None or not (plan.force or plan.outcome(origin) == changeset.sides(path).after):
            plan.leave(path, f"it is the only copy of {origin}, which has to come back with it")
    for target, link in changeset.linked_from.items():
        if target in plan.writes and not plan.force:
            plan.leave(target, f"it has changed, perhaps through the link {link}. Force restores it")


def _is_the_one_moved(plan: FilePlan, path: str) -> bool:
    now = plan.disk.entry(path)
    after = plan.changeset.sides(path).after
    return now is not None and after is not None and now.inode == after.inode


def keep_unmoved(plan: FilePlan) -> None:
    """Leave a path where it is if it cannot go back to where it was."""
    for path, place in list(plan.renames.items()):
        if path not in plan.writes or place not in plan.writes:
            del plan.renames[path]
            plan.leave(path, "")
            plan.leave(place, "")


def moves_of(changeset: Changeset) -> dict[str, str]:
    """Return where each ignored file or folder went, with where it came from. What it took along is left out."""
    moved = changeset.moved_from
    return {path: origin for path, origin in moved.items() if origin and not moved.get(parent_of(path))}


def _altered_moves(changeset: Changeset) -> dict[str, str]:
    holders = {each for path in changeset.altered for each in (path, *ancestors_of(path))}
    return {place: origin for place, origin in moves_of(changeset).items() if origin in holders}


def _parts_of(changeset: Changeset, moves: dict[str, str]) -> set[str]:
    tops = {*moves, *moves.values()}
    return {path for path in changeset.changes if not tops.isdisjoint((path, *ancestors_of(path)))} if tops else set()


def moved_back_earlier(changeset: Changeset, disk: Disk) -> set[str]:
    """Return the paths that an earlier revert has moved back, though they were altered and so stay stuck.

    Asking again must not write over what a person has mended since.
    """
    moves = _altered_moves(changeset).items()
    return _parts_of(changeset, {to: origin for to, origin in moves if disk.entry(origin) and not disk.entry(to)})


def name_altered(plan: FilePlan) -> None:
    """Name as problems the ignored paths that were moved and altered. Call it when all else is planned.

    Such a move is stuck as a whole, so that it is still right after a redo.
    """
    changeset = plan.changeset
    problems = {}
    for path in changeset.altered.keys() & changeset.changes.keys():
        moved = changeset.changes[path].before
        outcome = plan.outcome(path)
        if outcome and moved and (outcome == moved or moved.kind in (FOLDER, UNPROTECTED)):
            problems[path] = f"it is back, but {changeset.altered[path]} meanwhile, and no original is stored"
    if problems:
        plan.problems = dict.fromkeys(_parts_of(changeset, _altered_moves(changeset)), "") | problems | plan.problems
