"""Snapshots the git folders that an action has changed outside the workspace, so that git's rules apply there too."""

import os
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from takeback.effects.files.git import layout
from takeback.effects.files.outside_part import Coverage, Entries
from takeback.effects.files.paths import parent_of
from takeback.store.blobs.store import Blobs
from takeback.store.home import Home
from takeback.store.snapshots.capture import capture
from takeback.store.snapshots.scope import SnapshotScope
from takeback.store.snapshots.trees import FOLDER, Change, Entry, Snapshot, encode_tree, kind_of
from takeback.store.system.paths import is_within


def repositories_around(
    blobs: Blobs, scope: SnapshotScope, coverage: Coverage, changes: dict[str, Change]
) -> tuple[Entries, Entries]:
    """Return those git folders before and after. What they were is what they are, with the originals put back."""
    git_dirs = _git_dirs(coverage, changes)
    tops = sorted(each for each in git_dirs if not any(is_within(parent_of(each), other) for other in git_dirs))
    if not tops:
        return {}, {}
    left_out = layout.parts_left_out(tops, git_dirs, scope.workspace)
    with Blobs(Home(blobs.home.path)) as unpinned:  # The changeset's outside part keeps what this stores.
        roots = capture(unpinned, replace(scope, git_parts=tuple(left_out)), tops, only_what_fits=True).snapshot.roots
    earlier = _EarlierTrees(Snapshot(blobs, roots), blobs, changes, left_out)
    return {top: earlier.entry_of(top, roots[top]) for top in tops}, roots


def _git_dirs(coverage: Coverage, changes: dict[str, Change]) -> set[str]:
    def is_or_was(path: str) -> bool:
        return path in changes or os.path.lexists(path)

    found, seen = set(), {""}
    for folder in map(parent_of, changes):
        while folder not in seen and not coverage.holds(folder):
            seen.add(folder)
            if is_or_was(f"{folder}/HEAD") and any(is_or_was(f"{folder}/{it}") for it in ("objects", "commondir")):
                found.add(folder)
            folder = parent_of(folder)
    return found


class _EarlierTrees:
    def __init__(self, now: Snapshot, blobs: Blobs, changes: dict[str, Change], left_out: Collection[str]) -> None:
        self._now, self._blobs, self._changes = now, blobs, changes
        self._changed_in: dict[str, set[str]] = defaultdict(set)
        for path in changes:
            while path and path not in left_out and path not in self._changed_in[folder := parent_of(path)]:
                self._changed_in[folder].add(path)
                path = folder

    def entry_of(self, path: str, now: Entry | None) -> Entry | None:
        entry = self._changes[path].before if path in self._changes else now
        if entry is None or entry.kind != FOLDER:
            return entry
        tree = dict(self._now.children(now)) if kind_of(now) == FOLDER else {}
        for child in self._changed_in.get(path, ()):
            name = os.fsencode(child[len(path) + 1 :])
            if earlier := self.entry_of(child, tree.pop(name, None)):
                tree[name] = earlier
        return entry._replace(ref=self._blobs.put_unpinned(encode_tree(tree)))
