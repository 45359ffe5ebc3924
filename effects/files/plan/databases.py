"""Plans the revert of a SQLite database together with its side files."""

from collections.abc import Iterable

from takeback.effects.base.sqlite_files import SIDE_FILES, database_of, holders_of, holds_a_database, members_of
from takeback.effects.files.plan.planner import CHANGED_SINCE, FilePlan, why_unprotected
from takeback.store.snapshots.trees import FILE, Entry


def plan_databases(plan: FilePlan, paths: Iterable[str]) -> set[str]:
    """Plan the databases among some paths, and return the paths that this has dealt with."""
    databases = [path for path in {database_of(path) for path in paths} if _is_database(plan, path)]
    holders = holders_of({path + side for path in databases for side in ("", *SIDE_FILES)}) if databases else {}
    dealt_with = set()
    for database in databases:
        members = members_of(database)
        dealt_with.update(members)
        _plan_unit(plan, members, next((holders[path] for path in members if path in holders), None))
    return dealt_with


def _plan_unit(plan: FilePlan, members: list[str], holder: int | None) -> None:
    # The shared-memory file is rebuilt by whoever opens the database next, so it decides nothing.
    deciding = {path: plan.changeset.sides(path) for path in members[:-1]}
    now = {path: plan.disk.entry(path) for path in deciding}
    if all(_same(now[path], before) for path, (before, _) in deciding.items()):
        if holder is None:
            for path in members:
                plan.restore_if_untouched(path)
        return
    why = why_unprotected(*now.values(), *(before for before, _ in deciding.values()))
    is_untouched = all(_same(now[path], after) for path, (_, after) in deciding.items())
    if holder is not None:
        why = f"process {holder} has this database open"
    elif not (why or plan.force or is_untouched):
        # Reverting SQL returns the contents, but not the bytes.
        earlier, left = ([sides[index] for sides in deciding.values()] for index in (0, 1))
        if not _hold_the_same(plan, left, list(now.values())):
            if _hold_the_same(plan, earlier, left):
                return
            why = CHANGED_SINCE
    for path in members:
        if why:
            plan.leave(path, why if path == members[0] else "")
        else:
            before = plan.changeset.sides(path).before
            plan.write(path, None if why_unprotected(before) else before)
    plan.units.append(members)
    plan.pinned.update(members)


def _same(one: Entry | None, other: Entry | None) -> bool:
    """Whether two files are equal. An empty log, which a reader may leave or remove, says the same as none."""
    return one == other or all(entry is None or (entry.kind == FILE and not entry.size) for entry in (one, other))


def _hold_the_same(plan: FilePlan, one: list[Entry | None], other: list[Entry | None]) -> bool:
    if not (one[0] and other[0] and one[0]._replace(size=0, ref=b"") == other[0]._replace(size=0, ref=b"")):
        return False
    from takeback.effects.sql.sqlite.stored_files import hold_the_same

    return hold_the_same(plan.disk.blobs, one, other)


def _is_database(plan: FilePlan, path: str) -> bool:
    sides = [entry for entry in plan.changeset.sides(path) if entry and entry.kind == FILE]
    if any(not entry.size for entry in sides) and (now := plan.disk.entry(path)):
        sides.append(now)
    return any(entry.size and holds_a_database(plan.disk.blobs, entry) for entry in sides)
