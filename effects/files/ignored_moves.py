"""Completes a changeset with what its snapshots cannot show: files moved into and out of what is ignored.

A moved file keeps its inode and its time of birth, so this has to be done while the files are as the action left them.
"""

import os
import stat
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from takeback.effects.files.changeset import Changeset
from takeback.effects.files.disk import Disk
from takeback.effects.files.guessed_renames import LostNames
from takeback.effects.files.ignored_copies import Listed, checksum, list_ignored
from takeback.effects.files.paths import ancestors_of
from takeback.effects.files.plan.unstored import IGNORED_WHY
from takeback.store.snapshots import link_targets
from takeback.store.snapshots.capture import CaptureResult
from takeback.store.snapshots.scope import SnapshotScope
from takeback.store.snapshots.trees import FILE, FOLDER, IGNORED, UNPROTECTED, Change, Entry, kind_of
from takeback.store.system import mounts
from takeback.store.system.inodes import birth_ns

MOST_SEARCHED = 20_000
_FEW_LOST = 100


def completed(
    changeset: Changeset,
    found: CaptureResult,
    scope: SnapshotScope,
    since_ns: int,
    run_began_ns: int,
    ignored: Mapping[str, Listed],
) -> Changeset:
    """Add those moves to a changeset.

    The action began at `since_ns`, by the clock of files, and found those `ignored` files.
    """
    changeset = _without_unmounts(_with_link_targets(changeset, found), since_ns)
    if not changeset.changes or any(entry and entry.metadata is None for entry in changeset.before.roots.values()):
        return changeset
    moves = _Moves(changeset, scope, since_ns, run_began_ns)
    moves.follow_out_of_ignored()
    moves.follow_into_ignored()
    moves.mark_copies()
    moves.mark_copies_of(ignored)
    if not moves.moved_from and len(moves.changes) == len(changeset.changes):
        return changeset
    return replace(changeset, changes=moves.changes, moved_from=moves.moved_from, altered=moves.altered)


def _with_link_targets(changeset: Changeset, found: CaptureResult) -> Changeset:
    earlier = changeset.before.link_targets
    if not earlier:
        return changeset
    changes = dict(changeset.changes)
    unlinked = [path for path in earlier.keys() - found.snapshot.link_targets.keys() if not found.snapshot.get(path)]
    for path, entry in link_targets.look_at(changeset.blobs, unlinked).items():
        if entry != earlier[path]:
            changes[path] = Change(earlier[path], entry)
    linked_from = {path: found.links.get(path, "that led to it") for path in earlier.keys() & changes.keys()}
    return replace(changeset, changes=changes, linked_from=linked_from) if linked_from else changeset


def _without_unmounts(changeset: Changeset, since_ns: int) -> Changeset:
    """Drop the changes that only put the mounts back as the run found them, with nothing written there."""

    def is_only_uncovered(top: str) -> bool:
        with suppress(OSError):
            found = list(changeset.after.walk(top))
            return all(entry.kind != UNPROTECTED and os.lstat(path).st_ctime_ns < since_ns for path, entry in found)
        return False

    barriers = (mounts.NEW.encode(), mounts.GONE.encode())
    ended = {
        path
        for path, (before, _) in changeset.changes.items()
        if before and before.kind == UNPROTECTED and before.ref in barriers and is_only_uncovered(path)
    }
    return changeset.only(changeset.changes.keys() - ended) if ended else changeset


def _unstored(entry: Entry) -> Entry:
    return Entry(UNPROTECTED, ref=IGNORED_WHY, inode=entry.inode) if entry.kind == IGNORED else entry


class _Moves:
    def __init__(self, changeset: Changeset, scope: SnapshotScope, since_ns: int, run_began_ns: int) -> None:
        # Where nothing is ignored, a younger file has come from outside, as one that an agent has drafted in /tmp.
        self._others_before = since_ns if scope.settings.ignore else min(since_ns, run_began_ns)
        self._before, self._after = changeset.before, changeset.after
        self._since = since_ns
        self._scope, self._blobs = scope, changeset.blobs
        self.changes = dict(changeset.changes)
        self.moved_from: dict[str, str] = {}
        self.altered: dict[str, str] = {}
        self._departed: dict[int, tuple[str, Entry]] = {}
        """By inode, what is no longer where it was."""
        self._arrived: dict[str, Entry] = {}
        differences = self._before.differences_to(self._after) if self._has_moves() else ()
        for path, old, new in differences:
            if (old and old.inode) != (new and new.inode) and path not in self._before.link_targets:
                if old:
                    self._departed[old.inode] = path, old
                if new:
                    self._arrived[path] = new
        self._disk: Disk | None = None

    def _has_moves(self) -> bool:
        return any(not (old and new and old.inode == new.inode) for old, new in self.changes.values())

    def _look(self, path: str) -> Entry | None:
        self._disk = self._disk or Disk(self._blobs, self._scope)
        return self._disk.actual(path)

    def _is_old(self, path: str, or_by_mtime: bool) -> bool:
        """Whether it was moved here, and not made. Where nothing else suggests that, its mtime is too weak a sign."""
        with suppress(OSError):
            born = birth_ns(path)
            if born is None:
                return or_by_mtime and os.lstat(path).st_mtime_ns < self._since
            # A file server whose clock is behind makes new files look old, but makes no move look recent.
            moved = (each for each in (path, *ancestors_of(path)) if each == path or each in self._arrived)
            is_older = born < (self._since if or_by_mtime else self._others_before)
            return is_older and any(os.lstat(each).st_ctime_ns >= self._since for each in moved)
        return False

    def follow_out_of_ignored(self) -> None:
        names = Counter(entry.inode for entry in self._arrived.values())
        for path, entry in sorted(self._arrived.items()):
            if path in self.moved_from or (path not in self.changes and entry.kind != IGNORED):
                continue
            origin, old = self._departed.get(entry.inode, ("", None))
            if entry.kind == UNPROTECTED and old is None:
                with suppress(OSError):
                    origin, old = self._departed.get(os.lstat(path).st_ino, ("", None))
            if old is None or kind_of(old) != IGNORED:
                is_new_here = old is None and entry.kind in (FILE, UNPROTECTED) and entry.inode
                if is_new_here and entry.links <= names[entry.inode] and self._is_old(path, entry.kind == UNPROTECTED):
                    self.moved_from[path] = ""
            elif entry.kind == IGNORED:
                self._carried_along(origin, path, entry)
            elif self._is_old(path, True):
                self._came_from_ignored(origin, path)

    def _carried_along(self, origin: str, path: str, entry: Entry) -> None:
        """Note a path that is ignored on both sides, if its folder was moved."""
        if origin.rpartition("/")[0] in self.changes and self._is_old(path, True):
            self._moved_unstored(origin, path, entry)

    def _came_from_ignored(self, origin: str, top: str) -> None:
        del self._departed[next(inode for inode, (path, _) in self._departed.items() if path == origin)]
        for path, entry in [*self._after.walk(top), *self._after.ignored_in(top)]:
            place = origin + path[len(top) :]
            if entry.kind in (IGNORED, UNPROTECTED):
                self._moved_unstored(place, path, entry)
            else:
                self.moved_from[path] = place
                if (now := self._look(place)) != entry:
                    self.changes[place] = Change(entry, now)
            if how := self._how_altered(path, was_renamed=path == top):
                self.altered[place] = how

    def _how_altered(self, path: str, was_renamed: bool) -> str | None:
        with suppress(OSError):
            status = os.lstat(path)
            if status.st_ctime_ns < self._since:
                return None
            if (birth_ns(path) or 0) >= self._since:
                return "it was made or replaced"
            if self._since <= status.st_mtime_ns <= time.time_ns():
                return "files were made or deleted in it" if stat.S_ISDIR(status.st_mode) else "it was changed"
            # A rename or a new link sets the ctime too.
            if not was_renamed and (stat.S_ISDIR(status.st_mode) or status.st_nlink == 1):
                return "its name, access or times were changed"
        return None

    def _moved_unstored(self, origin: str, path: str, entry: Entry) -> None:
        self.changes[origin] = Change(_unstored(entry), self.changes.get(origin, Change(None, None)).after)
        self.changes.setdefault(path, Change(None, _unstored(entry)))
        self.moved_from[path] = origin

    def follow_into_ignored(self) -> None:
        seen = {entry.inode for entry in self._arrived.values() if entry.kind != IGNORED}
        lost = {
            inode: path
            for inode, (path, entry) in self._departed.items()
            if inode not in seen and entry.kind not in (IGNORED, UNPROTECTED) and entry.links == 1
        }
        if not lost or not self._scope.settings.ignore:
            return
        for place, inode in self._ignored_on_disk():
            if (top := lost.pop(inode, None)) and place not in self.changes and self._is_old(place, True):
                for path, entry in [*self._before.walk(top), *self._before.ignored_in(top)]:
                    self._went_to_ignored(path, entry, place + path[len(top) :])
                    lost.pop(entry.inode, None)
            if not lost:
                return

    def _went_to_ignored(self, path: str, entry: Entry, place: str) -> None:
        if entry.kind in (IGNORED, UNPROTECTED):
            if os.path.lexists(place):
                self._moved_unstored(path, place, entry)
        elif now := self._look(place):
            self.changes[place] = Change(None, now)

    def _ignored_on_disk(self) -> Iterator[tuple[str, int]]:
        """Yield some ignored paths with their inodes, the shallowest first."""
        folders: deque[str] = deque()
        for path, entry in self._after.ignored_in(self._scope.workspace, MOST_SEARCHED):
            yield path, entry.inode
            folders.append(path)
        self._disk = disk = self._disk or Disk(self._blobs, self._scope)
        searched = 0
        while folders and searched < MOST_SEARCHED:
            if (folder := folders.popleft()) in disk.mount_points or os.path.islink(folder):
                continue
            with suppress(OSError), os.scandir(folder) as items:
                for item in items:
                    searched += 1
                    yield item.path, item.inode()
                    if item.is_dir(follow_symlinks=False):
                        folders.append(item.path)

    def mark_copies(self) -> None:
        """Mark moves of which only names and times tell, such as `gzip big` and `cp -r data data.bak; rm -r data`."""
        followed = {*self.moved_from.values()} | {
            self._departed[e.inode][0] for e in self._arrived.values() if self._was_elsewhere(e)
        }
        gone = {
            path.rpartition("/")[2]
            for path, entry in self._departed.values()
            if entry.kind in (IGNORED, UNPROTECTED) and path not in followed and not os.path.lexists(path)
        }
        if not gone:
            return
        is_copy = LostNames(gone).suggests_backup
        for top in [path for path in self._arrived if path in self.changes and is_copy(path.rpartition("/")[2])]:
            for path, entry in self._after.walk(top):
                if entry.kind != FOLDER and path in self.changes and not self._was_elsewhere(entry):
                    self.moved_from.setdefault(path, "")
        for path, entry in self._arrived.items():
            is_single_file = entry.kind == FILE and entry.links == 1
            if is_single_file and path in self.changes and not self._was_elsewhere(entry):
                with suppress(OSError):
                    if self.changes[path].before is None and os.lstat(path).st_mtime_ns < self._since:
                        self.moved_from.setdefault(path, "")  # As `cp -a`, `rsync` and `mv` between disks leave it.

    def mark_copies_of(self, ignored: Mapping[str, Listed]) -> None:
        """Mark a new file that is like an ignored one which has gone, as after `cp data/a.csv b; rm data/a.csv`."""
        written = {
            path: after
            for path, (before, after) in self.changes.items()
            if after and after.kind == FILE and (before and before.ref) != after.ref
            if path not in self.moved_from and not self._was_elsewhere(after) and "/.git/" not in path
        }
        if not written or not (lost := self._lost_of(ignored)):
            return
        names = LostNames(map(os.path.basename, lost))
        sizes = {each.size for each in lost.values()}
        contents = {(each.size, each.checksum) for each in lost.values()}
        for path, entry in written.items():
            name = os.path.basename(path)
            is_new = self.changes[path].before is None
            is_alike = entry.size in sizes and (entry.size, checksum(path, entry.size)) in contents
            # Among many lost files, a size or a name alone would match by chance.
            signs = (is_alike, is_new and names.suggests_copy(name))
            is_copy = any(signs) if len(lost) <= _FEW_LOST else all(signs)
            if is_copy or (is_new and names.suggests_archive(name)):
                self.moved_from[path] = ""

    def _lost_of(self, ignored: Mapping[str, Listed]) -> dict[str, Listed]:
        """Return the ignored files that were deleted or truncated, and not just moved."""

        def is_whole(path: str, size: int) -> bool:
            with suppress(OSError):
                return os.lstat(path).st_size >= size
            return False

        followed = {*self.moved_from.values()}
        lost = {path: each for path, each in ignored.items() if path not in followed and not is_whole(path, each.size)}
        present = set(list_ignored(self._after, self._scope).values()) if lost else set()
        return {path: each for path, each in lost.items() if each not in present}

    def _was_elsewhere(self, entry: Entry) -> bool:
        """Whether it is something that was elsewhere before. The number alone may have been reused."""
        _, old = self._departed.get(entry.inode, ("", None))
        return old is not None and old.kind == entry.kind and old.ref == entry.ref
