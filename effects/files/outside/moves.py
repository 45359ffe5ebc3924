"""Follows files that an action has moved into the workspace or out of it, so that no revert deletes an only copy."""

from takeback.effects.files.changeset import Changeset
from takeback.store.snapshots.trees import FILE, Change
from takeback.store.system.inodes import birth_ns


def moved_from(inside: Changeset, outside: dict[str, Change], others_before_ns: int) -> dict[str, str]:
    """Return `Changeset.moved_from` for both sides together. A file that is older than that moment is not the run's."""
    departed = {
        before.inode
        for before, after in (*inside.changes.values(), *outside.values())
        if before and before.kind == FILE and not (after and after.inode == before.inode)
    }

    def has_stored_origin(path: str) -> bool:
        after = inside.changes[path].after if path in inside.changes else None
        return after is not None and after.inode in departed

    found = {path: origin for path, origin in inside.moved_from.items() if origin or not has_stored_origin(path)}
    for path, (before, after) in outside.items():
        has_arrived = after and after.kind == FILE and after.links == 1 and not (before and before.inode == after.inode)
        if after and has_arrived and after.inode not in departed and 0 < (birth_ns(path) or 0) < others_before_ns:
            found[path] = ""  # As from an ignored folder.
    return found
