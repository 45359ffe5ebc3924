"""Sets the times of restored files, so that no build tool takes a stale output for fresh.

A restored source gets the present time, so it is newer than every output that stays. A restored output gets a time long
past, so it is older than every source that stays. Tools that go by records of their own need more than that.
"""

import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import suppress

from takeback.effects.files.builds.outputs import Build, OutputFinder
from takeback.effects.files.builds.project_files import ProjectFiles
from takeback.effects.files.builds.rebuilt import ChangedBuilds, is_left_out
from takeback.effects.files.disk import Disk
from takeback.effects.files.paths import parent_of
from takeback.effects.files.plan.planner import FilePlan
from takeback.store.blobs.store import Damaged
from takeback.store.snapshots.trees import FILE, FOLDER, LINK, kind_of
from takeback.store.system.paths import is_within

_THIRTY_YEARS_NS = 30 * 365 * 86400 * 10**9
_CARGO_UNIT = re.compile(r"(?<=[-/])[0-9a-f]{16}(?![0-9a-z])")
_CARGO_OUTPUT_FOLDERS = ("/incremental", "/deps", "/out", "/doc")


def long_ago() -> int:
    """Return a time long past.

    It is not fixed: rsync, Python and web caches would take two versions of one size for the same.
    """
    return time.time_ns() - _THIRTY_YEARS_NS


def plan_freshness(plan: FilePlan, builds: ChangedBuilds) -> None:
    """Plan the times, and the deletion of stale build records. Call it when all else is planned."""
    written: dict[Build, list[str]] = {}
    blind: set[str] = set()
    old = long_ago()
    for path, entry in plan.writes.items():
        now = plan.disk.entry(path)
        if kind_of(entry or now) == FOLDER or (now and now.ref) == (entry and entry.ref):
            continue
        if output := builds.outputs.of_file(path):
            written.setdefault(output.build, []).append(path)
            if kind_of(entry) == FILE:
                plan.mtimes[path] = old
        elif kind_of(entry) in (None, LINK):
            blind.update(builds.outputs.blind_to(path, is_link=LINK in map(kind_of, (now, entry))))
    plan.backdated.update(path for path in blind if _is_untracked_output(plan.disk, builds.outputs, path))
    for build, paths in written.items():
        if build.kind == "cache":
            plan.backdated.update(_cargo_records(plan.disk, build.path, paths))
        elif (build.records or build.kind == "configured") and not _is_as_it_was(plan, builds, build, paths):
            _invalidate(plan, build)
    plan.mtimes.update(dict.fromkeys(plan.backdated & plan.writes.keys(), old))
    plan.backdated -= plan.writes.keys()


def backdate(paths: set[str], mtime_ns: int) -> None:
    for path in paths:
        with suppress(OSError):
            os.utime(path, ns=(time.time_ns(), mtime_ns), follow_symlinks=False)


def backdate_copied_outputs(folder: str) -> None:
    """Backdate the outputs in a folder written from the store, where the order of writing would otherwise decide."""
    files = [f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names]
    outputs = OutputFinder(ProjectFiles(), folder, (), files)
    backdate({path for path in files if outputs.of_file(path)}, long_ago())


def _is_untracked_output(disk: Disk, outputs: OutputFinder, path: str) -> bool:
    status = None if "\0" in path else disk.status(path)
    output = outputs.of_file(path) if status and stat.S_ISREG(status.st_mode) else None
    return output is not None and not output.is_tracked


def _is_as_it_was(plan: FilePlan, builds: ChangedBuilds, build: Build, written: list[str]) -> bool:
    """Whether a build's outputs and records will be those of one moment, be that before the action or now."""
    if build in builds.rebuilt:
        is_tracked = (output and output.is_tracked for output in map(builds.outputs.of_file, written))
        return not (plan.force or any(is_tracked))
    if any(os.path.lexists(path) and is_left_out(plan.disk, path) for path in build.places):
        return False
    try:
        everything = builds.changeset.before.changes_to(builds.changeset.after)  # The revert may be of some paths only.
    except Damaged:
        return False
    for path, (before, after) in everything.items():
        output = builds.outputs.of_file(path) if kind_of(before or after) != FOLDER else None
        if output and output.build == build and plan.outcome(path) != before:
            return False
    return True


def _invalidate(plan: FilePlan, build: Build) -> None:
    """Have the tool build anew."""
    if build.kind == "configured":
        plan.backdated.update(path for path, _ in _files_in(plan.disk, build.path, ()))
    for path in build.records:
        is_protected = any(is_within(path, root) for root in plan.changeset.before.roots)
        if is_protected and kind_of(plan.outcome(path)) == FILE and path not in plan.problems:
            plan.write(path, None)
            plan.invalidated.add(path)


def _cargo_records(disk: Disk, target: str, written: list[str]) -> Iterator[str]:
    """Yield cargo's records of the units that were written.

    Cargo compares sources with their time, and a build rewrites them with the same contents.
    """
    units = {unit for path in written for unit in _CARGO_UNIT.findall(path, len(target))}
    for path, siblings in _files_in(disk, target, _CARGO_OUTPUT_FOLDERS) if units else ():
        if "invoked.timestamp" in siblings and not units.isdisjoint(_CARGO_UNIT.findall(parent_of(path), len(target))):
            yield path


def _files_in(disk: Disk, top: str, skipped: tuple[str, ...]) -> Iterator[tuple[str, list[str]]]:
    """Yield each file under a folder, with the names beside it. No link is followed, and no mount entered."""
    folders = [top]
    while folders:
        folder = folders.pop()
        with suppress(OSError):
            names = os.listdir(folder) if kind_of(disk.actual(folder)) == FOLDER else []
            for path in (f"{folder}/{name}" for name in names):
                mode = os.lstat(path).st_mode
                if stat.S_ISREG(mode):
                    yield path, names
                elif stat.S_ISDIR(mode) and not path.endswith(skipped):
                    folders.append(path)
