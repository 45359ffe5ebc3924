"""`FilePlan`: what a revert is going to write. It compares each path first, and only then restores it."""

from dataclasses import dataclass, field

from takeback.effects.files.changeset import Changeset
from takeback.effects.files.disk import Disk
from takeback.effects.files.merge import LARGEST_TEXT, merge_text
from takeback.effects.files.permissions import merged
from takeback.store.blobs.store import Damaged
from takeback.store.snapshots.chunks import stored_bytes
from takeback.store.snapshots.trees import FILE, FOLDER, UNPROTECTED, Entry, kind_of
from takeback.store.system import mounts

_WAYS_OUT = {mounts.NEW: ". Unmount it, and ask again", mounts.GONE: ". Mount it again, and ask again"}
CHANGED_SINCE = "it has been changed since"


@dataclass
class FilePlan:
    changeset: Changeset
    disk: Disk
    force: bool
    writes: dict[str, Entry | None] = field(default_factory=dict)
    """What each path is to become. None deletes it."""
    problems: dict[str, str] = field(default_factory=dict)
    """Paths that stay as they are, and why. An empty reason means that another path's explains it."""
    merged: set[str] = field(default_factory=set)
    kept_folders: list[str] = field(default_factory=list)
    """Folders that the action made, but that now hold something else."""
    caches: dict[str, list[str]] = field(default_factory=dict)
    """For a folder that goes, the caches in it."""
    units: list[list[str]] = field(default_factory=list)
    """Paths that are written together or not at all."""
    first: dict[str, str] = field(default_factory=dict)
    """Paths that other writes refer to, each with the folder that holds those."""
    pinned: set[str] = field(default_factory=set)
    """Unchanged paths that a redo will have to know about."""
    mtimes: dict[str, int] = field(default_factory=dict)
    """The modification time, in nanoseconds, that a written file gets. Any other gets the present time."""
    links: dict[str, str] = field(default_factory=dict)
    """Written paths, each with the path whose hard link it becomes. The first of a new file's names has itself."""
    in_place: set[str] = field(default_factory=set)
    """Files that are overwritten and not replaced, because a new one could not stand in for them."""
    renames: dict[str, str] = field(default_factory=dict)
    """Written paths of which the store has no copy, each with the place that it is moved back from."""
    discarded: set[str] = field(default_factory=set)
    """Files that have filled the disk, and go without a copy."""
    rebuilt: list[str] = field(default_factory=list)
    """Build outputs that stay, because they have been built again since. A folder ends in a slash."""
    staying: set[str] = field(default_factory=set)
    """Each change that is not taken back for that reason."""
    backdated: set[str] = field(default_factory=set)
    """Files that are not written, and must look old all the same."""
    invalidated: set[str] = field(default_factory=set)
    """A build tool's records that are deleted, because they would vouch for other outputs than those that are left."""

    def outcome(self, path: str) -> Entry | None:
        return self.writes[path] if path in self.writes else self.disk.entry(path)

    def write(self, path: str, entry: Entry | None) -> None:
        if entry == self.disk.entry(path) or path in self.problems:
            self.writes.pop(path, None)
        else:
            self.writes[path] = entry

    def leave(self, path: str, why: str) -> None:
        self.writes.pop(path, None)
        self.merged.discard(path)
        self.problems[path] = self.problems.get(path) or why

    def fall_short(self, path: str, entry: Entry | None, why: str | None) -> None:
        """Write what the path can become, and count it as a problem all the same."""
        if entry == self.disk.entry(path) and path not in self.links:
            self.writes.pop(path, None)
        else:
            self.writes[path] = entry
        self.problems[path] = self.problems.get(path) or why or ""

    def keeps_inode(self, path: str) -> bool:
        """Whether a written path stays, or becomes a link to, a file that is there already."""
        source = self.links.get(path, path)
        return self.writes.get(source) is None or source in self.in_place

    def depending_on(self, path: str) -> list[str]:
        """Return the writes that must not happen without this one: refs are never pointed at missing history."""
        folder = self.first.get(path)
        if folder is None or self.disk.entry(f"{folder}/HEAD") is None:  # Then there is nothing to spoil.
            return []
        inside = (other for other in self.writes if other.startswith(folder + "/") and other not in self.first)
        return [other for other in inside if kind_of(self.writes[other]) != FOLDER]

    def read(self, entry: Entry | None) -> bytes | None:
        return stored_bytes(self.disk.blobs, entry) if entry and entry.kind == FILE else None

    def restore(self, path: str) -> None:
        """Plan an ordinary path: restore it if it is untouched, merge later edits, or else leave it as a problem."""
        before, after = self.changeset.sides(path)
        now = self.disk.entry(path)
        if why := why_unprotected(before) or why_out_of_reach(now):
            self.leave(path, why)
        elif now in (before, after) or self.force or self._has_fallen_short(path, now, before, after):
            self.write(path, before)
        elif kind_of(now) == FOLDER == kind_of(after) and kind_of(before) != FOLDER:
            self.write(path, before)  # Only its mode differs. What it holds is judged path by path.
        elif kind_of(now) == FOLDER == kind_of(before) and kind_of(after) != FOLDER:
            pass  # A person has made the folder again.
        elif before and after and now and before.kind == after.kind == now.kind in (FILE, FOLDER):
            self._merge(path, before, after, now)
        else:
            self.leave(path, CHANGED_SINCE if now else "it has been deleted since")

    def _has_fallen_short(self, path: str, now: Entry | None, *sides: Entry | None) -> bool:
        """Whether it is what an earlier revert, which could not give it its owner, has made of one of the sides."""
        same = (side for side in sides if side and now and (side.kind, side.ref) == (now.kind, now.ref))
        return any(self.disk.attainable(path, side) == now for side in same)

    def restore_if_untouched(self, path: str) -> None:
        """Plan a file that its program rewrites all the time. It is left if it has changed, and never conflicts."""
        before, after = self.changeset.sides(path)
        if self.disk.entry(path) == after and not why_unprotected(before, after):
            self.write(path, before)

    def _merge(self, path: str, before: Entry, after: Entry, now: Entry) -> None:
        if (permissions := merged(before, after, now)) is None:
            what = "mode" if now.metadata == after.metadata or after.metadata is None else "owner, ACL or an attribute"
            return self.leave(path, f"its {what} has been changed since")
        mode, metadata = permissions
        if now.ref in (after.ref, before.ref) or before.ref == after.ref:
            self.write(path, (before if now.ref == after.ref else now)._replace(mode=mode, metadata=metadata))
        elif max(before.size, after.size, now.size) > LARGEST_TEXT:
            self.leave(path, CHANGED_SINCE)
        else:
            try:
                text = merge_text(*(stored_bytes(self.disk.blobs, side) for side in (after, now, before)))
            except Damaged as error:
                return self.leave(path, error.reason)
            if text is None:
                return self.leave(path, f"{CHANGED_SINCE}, in the same place")
            self.write(path, self.disk.keep(text, mode)._replace(metadata=metadata))
            self.merged.add(path)


def why_unprotected(*entries: Entry | None) -> str | None:
    found = next((entry for entry in entries if entry and entry.kind == UNPROTECTED), None)
    return f"not protected, because {found.ref.decode()}" if found else None


def why_out_of_reach(*now: Entry | None) -> str | None:
    """Say why what is on the disk now is not protected, and how a person can put that right."""
    found = next((entry for entry in now if entry and entry.kind == UNPROTECTED), None)
    return f"{why_unprotected(found)}{_WAYS_OUT.get(found.ref.decode(), '')}" if found else None
