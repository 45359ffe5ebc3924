"""Divides what has changed between two snapshots into the run's own changes and those of other processes."""

import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from takeback.effects.authorship import databases, kept_changes, repositories
from takeback.effects.authorship.hard_links import LinkedSpans
from takeback.effects.authorship.one_path import Merge, PathVerdict, judge, merge_lines
from takeback.effects.authorship.spans import RecordedSpans, ScanTime, Span, TraceCursor, stamp_of
from takeback.effects.authorship.versions import PathVersions
from takeback.effects.base.sqlite_files import database_of
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.git import repository
from takeback.effects.files.git.refs import PACKED
from takeback.effects.files.git.reftable import as_loose
from takeback.effects.files.paths import ancestors_of
from takeback.store.snapshots.capture import collector_paused
from takeback.store.snapshots.scope import SnapshotScope
from takeback.store.snapshots.trees import FILE, UNPROTECTED, Change, Entry, kind_of
from takeback.store.system import mounts
from takeback.store.system.paths import is_within

_BARRIERS = (mounts.NEW.encode(), mounts.GONE.encode())
_OTHERS = PathVerdict(None, True)


@dataclass
class Authorship:
    own: Changeset
    """With the mixed changes, and those of unknown origin."""
    others: dict[str, Change]
    """What other processes have changed, also in files that the run has changed too, unless those are mixed."""
    record: RecordedSpans

    def save_kept(self, workspace: str) -> str | None:
        return kept_changes.save(self.own, self.others, workspace)

    def of_databases(self, names: Collection[str]) -> tuple[set[str], set[str]]:
        """Return those of some SQLite files that the run has changed, and those that others have or may have."""
        doubtful = self.own.doubtful & self.own.changes.keys()
        own, others = ({*map(database_of, paths)} for paths in (self.own.changes, [*self.others, *doubtful]))
        return own.intersection(names), others.intersection(names)


@collector_paused()
def divide(
    changeset: Changeset, run_folder: Path, scope: SnapshotScope, cursor: TraceCursor, scan: ScanTime
) -> Authorship:
    """Divide the changes between a cursor's snapshot and the one that a scan has just taken."""
    return _Divider(changeset, run_folder, scope, cursor, scan).divide()


class _Divider:
    def __init__(
        self, changeset: Changeset, run_folder: Path, scope: SnapshotScope, cursor: TraceCursor, scan: ScanTime
    ) -> None:
        self._whole = changeset
        self._run_folder = run_folder
        self._scope = scope
        self._record = RecordedSpans(run_folder, cursor, scan, changeset.changes)
        self._stamps = self._record.stamps
        self._linked = LinkedSpans(self._record.by_path)
        self._moved = {*changeset.moved_from.values(), *(it for it, origin in changeset.moved_from.items() if origin)}

    def divide(self) -> Authorship:
        whole = self._whole
        sides = whole.changes | {path: whole.sides(path) for path in (*self._overwritten(), *self._packed())}
        git_dirs = repository.repositories(replace(whole, changes=sides)) if sides else {}
        merges = {f"{at}/{name}": repositories.merge_for(name) for at, names in git_dirs.items() for name in names}
        verdicts = {path: self._judge(path, change, merges.get(path, merge_lines)) for path, change in sides.items()}
        self._settle_relinked(verdicts)
        self._settle_moved_mixed(verdicts)
        databases.settle(whole, verdicts)
        for git_dir, names in git_dirs.items():
            repositories.settle(whole, git_dir, names, verdicts)
        objects = {f"{at}/{name}" for at, names in git_dirs.items() for name in names if repositories.is_object(name)}
        unknown = self._take_unknown(verdicts, objects)
        mixed = frozenset(path for path, verdict in verdicts.items() if verdict.is_mixed and verdict.own)
        context = {path: it.overwritten.before for path in mixed if (it := verdicts[path]).overwritten}
        for git_dir, names in git_dirs.items():
            context |= self._git_surroundings(git_dir, names, verdicts)
        own = replace(
            whole,
            changes={path: verdict.own for path, verdict in verdicts.items() if verdict.own},
            context=whole.context | context,
            doubtful=whole.doubtful | mixed | unknown.keys(),
            mixed=mixed,
            unknown=unknown,
        )
        others = {
            path: _others_part(sides[path], verdict.own)
            for path, verdict in verdicts.items()
            if verdict.is_shared and path not in own.doubtful and (verdict.own or path in whole.changes)
        }
        return Authorship(_with_loose_refs(own), others, self._record)

    def _overwritten(self) -> list[str]:
        """Return the paths that are as they were, only because the run has undone what another process did."""
        return [
            path
            for path, spans in self._record.by_path.items()
            if path not in self._whole.changes
            if any(span.found and span.found.metadata is not None for span in spans)
            if (_came_and_went(path, spans) if self._whole.is_outside(path) else self._is_scanned(path))
        ]

    def _packed(self) -> list[str]:
        """Return the refs whose files the run has made, and another process's `git gc` may have removed."""
        git_dirs = [path.removesuffix(PACKED) for path in self._whole.changes if path.endswith(f"/{PACKED}")]
        return [
            path
            for git_dir in git_dirs
            for path in self._record.by_path.keys() - self._whole.changes.keys()
            if path.startswith(git_dir) and repositories.is_ref(path.removeprefix(git_dir))
        ]

    def _is_scanned(self, path: str) -> bool:
        after, scope = self._whole.after, self._scope
        root = max((root for root in after.roots if is_within(path, root)), key=len, default=None)
        if root is None or any(scope.leaves_out(os.fsencode(path), is_folder) for is_folder in (False, True)):
            return False
        for folder in (each for each in ancestors_of(path) if is_within(each, root)):
            if scope.leaves_out(os.fsencode(folder), True) or kind_of(after.get(folder)) == UNPROTECTED:
                return False
        return True

    def _judge(self, path: str, sides: Change, merge: Merge) -> PathVerdict:
        spans = self._linked.added_to(self._record.by_path.get(path, []), path, sides)
        if path in self._moved or UNPROTECTED in map(kind_of, sides):
            return self._judge_unstored(path, sides, spans)
        if not spans:
            return _OTHERS
        stamp = self._stamps[path] if path in self._stamps else stamp_of(path)
        first_scan = self._record.cursor.scan
        versions = PathVersions(self._whole.blobs, self._run_folder, sides, stamp, first_scan, self._departed)
        return judge(spans, versions, merge)

    def _judge_unstored(self, path: str, sides: Change, spans: list[Span]) -> PathVerdict:
        """Judge a path as a whole, because the snapshots do not have its contents."""
        if path not in self._whole.changes:
            return PathVerdict(None)
        # No call that the tracer sees tells who has mounted something.
        is_mount = any(side and side.kind == UNPROTECTED and side.ref in _BARRIERS for side in sides)
        if not (spans or is_mount or path in self._folders_worked_in):
            return _OTHERS
        is_mixed = any(span.is_mixed for span in spans)
        return PathVerdict(sides, is_mixed, is_mixed)

    @cached_property
    def _folders_worked_in(self) -> set[str]:
        return {folder for path in self._record.by_path for folder in ancestors_of(path)}

    def _departed(self, inode: int) -> Entry | None:
        return self._earlier_by_inode.get(inode)

    @cached_property
    def _earlier_by_inode(self) -> dict[int, Entry]:
        return {before.inode: before for before, _ in self._whole.changes.values() if before}

    def _settle_relinked(self, verdicts: dict[str, PathVerdict]) -> None:
        """Judge the files that have the same contents as before, and are hard links of other files than before."""
        relinked = {path: change for path, change in self._whole.changes.items() if change.before == change.after}
        if not relinked:
            return
        touched = (change for path, change in self._whole.changes.items() if path in self._record.by_path)
        inodes = {side.inode for change in touched for side in change if side}
        for path, change in relinked.items():
            if not verdicts[path].own:
                is_own = not inodes.isdisjoint(side.inode for side in change if side)
                verdicts[path] = PathVerdict(change) if is_own else _OTHERS

    def _settle_moved_mixed(self, verdicts: dict[str, PathVerdict]) -> None:
        """Count a mixed file as such under each of its names. To delete it there would delete the other's work."""
        for path, (_, after) in self._whole.changes.items() if self._record.mixed_inodes else ():
            own = verdicts[path].own
            if own and after and after.kind == FILE and after.inode in self._record.mixed_inodes:
                verdicts[path] = PathVerdict(Change(own.before, after), True, True)

    def _take_unknown(self, verdicts: dict[str, PathVerdict], objects: set[str]) -> dict[str, str]:
        """Give the action what others seem to have changed, if they may have done so for the run."""
        if (why := self._record.doubt) is None:
            return {}
        unknown = {}
        for path, change in self._whole.changes.items():
            is_new_object = path in objects and change.before is None  # No revert deletes those.
            if verdicts[path].is_shared and not is_new_object:
                unknown[path] = why
                verdicts[path] = PathVerdict(change, True)
        return unknown

    def _git_surroundings(
        self, git_dir: str, names: list[str], verdicts: dict[str, PathVerdict]
    ) -> dict[str, Entry | None]:
        own = {name for name in names if verdicts[f"{git_dir}/{name}"].own}
        moved = {name for name in own if name.startswith(("refs/", PACKED, "HEAD"))} or own
        times = [span.at_ns for name in moved for span in self._record.by_path.get(f"{git_dir}/{name}", ())]
        others = [name for name in names if name not in own]
        return repositories.surroundings(self._whole, git_dir, others, self._stamps, min(times)) if times else {}


def _came_and_went(path: str, spans: list[Span]) -> bool:
    """Whether nothing was at a path outside the roots, or is now. No snapshot says what else it may have been."""
    first = spans[0].found
    return first is not None and first.stamp is None and not os.path.lexists(path)


def _others_part(whole: Change, own: Change | None) -> Change:
    if own is None:
        return whole
    return Change(own.after, whole.after) if own.before == whole.before else Change(whole.before, own.before)


def _with_loose_refs(changeset: Changeset) -> Changeset:
    """Show reftables as loose refs, each of which has the marks of its tables."""
    viewed = as_loose(changeset)
    refs = viewed.doubtful - changeset.doubtful
    why = next(iter(changeset.unknown.values()), None)
    if why:
        return replace(viewed, unknown=viewed.unknown | dict.fromkeys(refs, why))
    return replace(viewed, mixed=viewed.mixed | refs) if refs else viewed
