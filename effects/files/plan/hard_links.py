"""Plans hard links.

Names of one file become one file again, and a file with names elsewhere is written back in place.
"""

from collections import defaultdict

from takeback.effects.files.plan.planner import FilePlan
from takeback.store.snapshots.trees import FILE, UNPROTECTED, Entry, LinkKey, Snapshot

CHANGED_ELSEWHERE = "it is a hard link, and the change to its other names, outside what is protected, stays"
_ANOTHER_FILE = 2**32 - 1


def settle_links(plan: FilePlan) -> None:
    changes = plan.changeset.changes
    if not any(entry and entry.links > 1 for path in {*changes, *plan.writes} for entry in _sides(plan, path)):
        return _link_to_moved(plan)
    earlier, later = _Names(plan, 0, plan.changeset.before), _Names(plan, 1, plan.changeset.after)
    for path, (before, after) in changes.items():
        if before and before == after == plan.outcome(path) and path not in plan.problems:
            plan.writes[path], plan.links[path] = before, path  # Only its links differ.
    _write_back_shared(plan, earlier, later)
    _name_moved_and_written(plan, earlier)
    for path in sorted(plan.writes):
        before = plan.changeset.sides(path).before
        was_linked = before and before.links > 1 and before.kind != UNPROTECTED
        if before and was_linked and path not in plan.in_place:
            names = [name for name in sorted(earlier.of(before, path)) if plan.outcome(name) == before]
            if path in names and len(names) > 1:
                staying = (name for name in names if name not in plan.writes or name in plan.in_place)
                plan.links[path] = next(staying, names[0])
    _link_to_moved(plan)
    _pin_other_names(plan)
    for path, entry in plan.writes.items():
        # A receipt, and the next simulation, must not take a new file for the one that it stands in for.
        if entry and entry.links > 1 and entry.kind == FILE and not plan.keeps_inode(path):
            plan.writes[path] = entry._replace(generation=_ANOTHER_FILE)


def _sides(plan: FilePlan, path: str) -> tuple[Entry | None, ...]:
    return *plan.changeset.changes.get(path, ()), plan.disk.entry(path) if path in plan.writes else None


class _Names:
    """The protected names of each file, on one side of a changeset."""

    def __init__(self, plan: FilePlan, side: int, snapshot: Snapshot) -> None:
        changeset, self._snapshot = plan.changeset, snapshot
        self._entries = {**changeset.context, **{path: change[side] for path, change in changeset.changes.items()}}
        self._known: dict[LinkKey, set[str]] = defaultdict(set)
        for path, entry in self._entries.items():
            if entry and entry.links > 1:
                self._known[entry.link_key].add(path)

    def of(self, entry: Entry, path: str) -> set[str]:
        names = self._known[entry.link_key] | {path}
        if len(names) < entry.links:
            names |= {name for name in self._snapshot.hard_links.get(entry.link_key, ()) if name not in self._entries}
        return names


def _is_one_file(one: Entry | None, other: Entry | None) -> bool:
    if not (one and other and one.kind == other.kind == FILE and min(one.links, other.links) > 1):
        return False
    return (one.inode, one.generation) == (other.inode, other.generation)


def _write_back_shared(plan: FilePlan, earlier: _Names, later: _Names) -> None:
    """Plan to overwrite a file that has names elsewhere.

    A new file in its place would leave the change in, say, pnpm's store, and so in every other project.
    """
    for path, (before, after) in plan.changeset.changes.items():
        was_written_in_place = before != after and _is_one_file(before, after)
        if not (before and after and was_written_in_place) or path in plan.problems:
            continue
        if before.links <= len(earlier.of(before, path)) or after.links <= len(later.of(after, path)):
            continue
        entry = plan.outcome(path)
        now = plan.disk.entry(path)
        if now and _is_one_file(now, after):
            names = plan.disk.names_of(path, plan.changeset.before.roots)
            if path not in plan.writes:
                continue
            if all(plan.writes.get(name, now) in (entry, None) for name in names):
                plan.in_place.add(path)
                continue
        plan.fall_short(path, entry, CHANGED_ELSEWHERE)


def _name_moved_and_written(plan: FilePlan, earlier: _Names) -> None:
    """Name a file outside the workspace that was written under another name than it had, and has more elsewhere."""
    changes = plan.changeset.changes if plan.changeset.outside else {}
    left = {after.inode: after for _, after in changes.values() if after and after.links > 1}
    for path, (before, after) in changes.items():
        moved = left.get(before.inode) if before and not _is_one_file(before, after) else None
        was_written = _is_one_file(before, moved) and moved != before and plan.changeset.is_outside(path)
        if before and was_written and before.links > len(earlier.of(before, path)) and path not in plan.problems:
            plan.fall_short(path, plan.outcome(path), CHANGED_ELSEWHERE)


def _link_to_moved(plan: FilePlan) -> None:
    """Keep a file that was only moved the same file, if a copy would lack its other names or its owner."""
    leaving = {
        (now.inode, now): path
        for path, entry in plan.writes.items()
        if entry is None and (now := plan.disk.entry(path)) and now.kind == FILE
    }
    for path, entry in plan.writes.items() if leaving else ():
        if entry and (source := leaving.get((entry.inode, entry))) and path not in plan.in_place:
            would_be_new = plan.writes.get(plan.links.get(path, path)) is not None
            if would_be_new and (entry.links > 1 or plan.disk.attainable(path, entry) != entry):
                plan.links[path] = source


def _pin_other_names(plan: FilePlan) -> None:
    """Record the other names of each file that goes, so that a redo can link to them."""
    going: dict[LinkKey, list[str]] = defaultdict(list)
    for path in plan.writes:
        if (now := plan.disk.entry(path)) and now.links > 1 and now.kind != UNPROTECTED:
            going[now.link_key].append(path)
    for (_, _, entry), paths in going.items():
        if len(paths) < entry.links:
            for name in plan.disk.names_of(paths[0], plan.changeset.before.roots):
                plan.pinned.add(name)
                plan.disk.take_as(name, entry)  # After a crash, it may be the last of its names.
