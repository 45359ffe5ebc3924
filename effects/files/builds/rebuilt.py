"""Finds the outputs that a revert leaves, because they have been built again since the action."""

import os
import stat
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

from takeback.effects.files.builds.outputs import Build, BuildOutput, OutputFinder, may_be_handmade
from takeback.effects.files.builds.project_files import ProjectFiles
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.disk import Disk
from takeback.effects.files.paths import parent_of
from takeback.effects.files.permissions import merged, under_mode
from takeback.effects.files.plan.planner import FilePlan
from takeback.store.blobs.store import Damaged
from takeback.store.snapshots.trees import FILE, FOLDER, Change, kind_of
from takeback.store.system.paths import is_within

_ONE_BUILD_NS = 60 * 10**9


class ChangedBuilds:
    """The outputs among a changeset's paths, by the build that they are a part of."""

    def __init__(self, changeset: Changeset, disk: Disk, ambiguous: Collection[str]) -> None:
        """Group the outputs. An `ambiguous` change may be a person's, and so counts as their own build."""
        self.changeset = changeset
        self._disk = disk
        self._ambiguous = ambiguous
        roots: Collection[str] = ()
        with suppress(Damaged):
            roots = changeset.before.roots
        self.outputs = OutputFinder(ProjectFiles(changeset), disk.scope.workspace, roots, changeset.changes)
        self._paths: dict[Build, list[str]] = {}
        moved = {*changeset.moved_from, *changeset.moved_from.values()}  # No build has made those.
        for path, change in sorted(changeset.changes.items()):
            if path not in moved and (build := self._build_of(path, change)):
                self._paths.setdefault(build, []).append(path)
        self.rebuilt = {
            build
            for build, paths in self._paths.items()
            if any(path in ambiguous for path in paths) or self._was_built_since(build, paths)
        }

    @property
    def paths(self) -> set[str]:
        return {path for paths in self._paths.values() for path in paths}

    def staying(self) -> dict[str, Build]:
        """Return the outputs that stay.

        A build stays whole: with half of it reverted, the tool's records would vouch for the wrong files.
        """
        found: dict[str, Build] = {}
        for build, paths in self._paths.items():
            for path in paths:
                is_due = path not in self._ambiguous and self._goes_back_regardless(path, build)
                if (build in self.rebuilt and not is_due) or self._is_cleaned_away(path, build, found):
                    found[path] = build
        return found

    def places_of(self, staying: dict[str, Build]) -> list[str]:
        """Return the fewest paths that name what has been rebuilt. A folder ends in a slash."""
        places = set()
        for path, build in staying.items():
            if build in self.rebuilt and self._disk.entry(path) != self.changeset.changes[path].before:
                top = next((folder for folder in build.folders if is_within(path, folder)), None)
                places.add(f"{top}/" if top else path)
        return sorted(places)

    def _build_of(self, path: str, change: Change) -> Build | None:
        if {*map(kind_of, change)} <= {FOLDER, None}:
            return self.outputs.of_folder(path)
        output = self.outputs.of_file(path)
        return output.build if output and not output.is_tracked else None

    def _was_built_since(self, build: Build, paths: list[str]) -> bool:
        # A missing record shows no build. An earlier revert may have removed it.
        records = {path for path in build.records if not self._is_left_out(path) and self._disk.entry(path)}
        if any(map(self._differs, {*paths} - build.records | records)):
            return True
        return any(self._holds_newer_outputs(folder, build, paths) for folder in build.folders)

    def _differs(self, path: str) -> bool:
        with suppress(Damaged):
            now = self._disk.entry(path)
            sides = self.changeset.sides(path)
            return now not in sides and not (kind_of(now) == FOLDER and FOLDER in map(kind_of, sides))
        return False

    def _holds_newer_outputs(self, top: str, build: Build, paths: list[str]) -> bool:
        """Whether a folder has outputs from after the action.

        The action may only have configured what a person then built. Files older than its own are not read.
        """
        disk, changes = self._disk, self.changeset.changes
        if all(kind_of(changes[path].after) in (FOLDER, None) for path in paths):
            return top in changes and changes[top].after is None and disk.entry(top) is not None
        # Tools other than cargo write the action's files again with the same contents, maybe after the others.
        since = self._first_write - (0 if build.kind == "cache" else _ONE_BUILD_NS)
        folders = [top]
        while folders:
            with suppress(OSError):
                for path in disk.children(folders.pop()):
                    status = None if path in disk.assumed else os.lstat(path)
                    is_folder = stat.S_ISDIR(status.st_mode) if status else kind_of(disk.entry(path)) == FOLDER
                    if disk.scope.leaves_out(os.fsencode(path), is_folder):
                        continue
                    if is_folder:
                        folders.append(path)
                    elif (status is None or status.st_ctime_ns >= since) and self._is_newer_output(path, build):
                        return True
        return False

    @cached_property
    def _first_write(self) -> int:
        statuses = (self._disk.status(path) for path, (_, after) in self.changeset.changes.items() if after)
        return min((status.st_ctime_ns for status in statuses if status), default=0)

    def _is_newer_output(self, path: str, build: Build) -> bool:
        if self.outputs.of_file(path) != BuildOutput(build, is_tracked=False) or not self._differs(path):
            return False
        # Where people keep files of their own too, a new one shows no build.
        return build.kind != "folder" or self.changeset.sides(path).after is not None

    def _goes_back_regardless(self, path: str, build: Build) -> bool:
        """Whether no build would mend a change: a mode, a person's file, or the deletion of a possible only copy."""
        before, after = self.changeset.changes[path]
        if before is None or self._disk.entry(path) != after:
            return False
        if after:
            return (before.kind, before.ref) == (after.kind, after.ref) or may_be_handmade(path, build)
        return path not in build.records and not (build.kind == "cache" and "/incremental/" in path[len(build.path) :])

    def _is_cleaned_away(self, path: str, build: Build, staying: Collection[str]) -> bool:
        before, after = self.changeset.changes[path]
        if before is None or self._disk.entry(path):
            return False
        if after and path in build.records:
            return True
        folder = parent_of(path)
        change = self.changeset.changes.get(folder)
        comes_back = change is not None and kind_of(change.before) == FOLDER and folder not in staying
        return not comes_back and self._disk.entry(folder) is None

    def _is_left_out(self, path: str) -> bool:
        return path not in self.changeset.changes and is_left_out(self._disk, path)


def name_rebuilt(plan: FilePlan, asked_for: Collection[str]) -> None:
    """Make a rebuilt output a problem if it was asked for by its path. Whoever does that wants it back."""
    places = [place.rstrip("/") for place in plan.rebuilt]
    named = [path for path in asked_for if any(is_within(path, place) for place in places)]
    is_all_asked = bool(asked_for and places) and plan.staying >= plan.changeset.changes.keys()
    for path in plan.staying:
        if is_all_asked or any(is_within(path, each) for each in named):
            is_folder = {*map(kind_of, plan.changeset.changes[path])} <= {FOLDER, None}
            plan.problems[path] = "" if is_folder else "it has been rebuilt since"
    plan.rebuilt = [place for place in plan.rebuilt if place.rstrip("/") not in plan.problems and not is_all_asked]


def narrow_access(plan: FilePlan, changeset: Changeset) -> None:
    """Take from an output that stays the access that the action gave it. Tools write into a file, and so keep that."""
    for path in plan.staying:
        before, after = changeset.changes[path]
        if not (before and after and before.kind == after.kind and before.kind in (FILE, FOLDER)):
            continue
        gained = after.mode & ~before.mode
        if not gained and before._replace(mode=after.mode, size=after.size, ref=after.ref) == after:
            continue
        if (now := plan.disk.entry(path)) and now.kind == after.kind:
            mode = now.mode & ~gained
            permissions = merged(before._replace(mode=now.mode), after._replace(mode=now.mode), now)
            metadata = permissions[1] if permissions else before.metadata
            plan.write(path, now._replace(mode=mode, metadata=under_mode(metadata, mode)))
            if path in plan.writes and now.kind == FILE and (status := plan.disk.status(path)):
                plan.mtimes[path] = status.st_mtime_ns


def is_left_out(disk: Disk, path: str) -> bool:
    """Whether snapshots lack a path, by a pattern for it or for a folder above it."""
    scope = disk.scope
    if not path.startswith(f"{scope.workspace}/"):
        return True
    is_folder = os.path.isdir(path)
    while path != scope.workspace:
        if scope.leaves_out(os.fsencode(path), is_folder):
            return True
        path = parent_of(path)
        is_folder = True
    return False
