"""Take snapshots that look only where the kernel has reported a change.

Two kinds of write can go unreported: through a hard link that lies outside the roots or is gone again, and through a
memory map that is still open. A plain `capture` finds those, since it checks every stamp that it is left.
"""

import os
from contextlib import ExitStack, closing, suppress

from takeback.store.blobs.store import Blobs
from takeback.store.snapshots.capture import CaptureResult, Progress, capture, collector_paused, complete, no_progress
from takeback.store.snapshots.scan import Scan, mounts_in
from takeback.store.snapshots.scope import SnapshotScope
from takeback.store.snapshots.stat_cache import StatCache
from takeback.store.snapshots.watched_folders import WatchedFolders
from takeback.store.system.inotify import Mounts
from takeback.store.system.mounts import mounted

# The stat cache is as large as the tree, so it is written only once that would spare a full scan this much reading.
WORTH_SAVING = 16 << 20
COST_OF_A_FILE = 32 << 10


class Watcher:
    """Takes repeated snapshots, for one thread.

    It does nothing between calls. Where it cannot watch, it scans in full.
    """

    def __init__(self, scope: SnapshotScope) -> None:
        self._scope = scope
        self._watch: _Watch | None = None
        self._unwatchable: list[str] | None = None

    def capture(
        self, blobs: Blobs, roots: list[str], progress: Progress = no_progress, only_what_fits: bool = False
    ) -> CaptureResult:
        """Take a snapshot, with the same result as a plain `capture`."""
        if self._watch and not self._watch.holds_for(blobs, roots):
            self.close()
        if self._watch is None and roots != self._unwatchable:
            with suppress(OSError):
                self._watch = _Watch(blobs, self._scope, roots)
        if self._watch is None:
            return capture(blobs, self._scope, roots, progress=progress, only_what_fits=only_what_fits)
        watch = self._watch
        self._watch = None
        try:
            result = watch.capture(blobs, progress, only_what_fits)
        except BaseException:
            watch.close()  # Unsaved: its listings may name blobs that were never committed.
            raise
        self._watch = watch
        if watch.folders.out_of_watches:
            # Trying again and again would starve the user's other programs of watches.
            self._unwatchable = list(roots)
            self.close()
        return result

    def use(self, scope: SnapshotScope) -> None:
        if scope is not self._scope:
            self.close()
            self._scope = scope

    @property
    def is_watching(self) -> bool:
        return self._watch is not None

    def close(self) -> None:
        watch = self._watch
        self._watch = None
        if watch:
            with closing(watch):
                watch.save()


class _Watch:
    """A watch of one list of roots, on file systems and a store that stay as they are."""

    def __init__(self, blobs: Blobs, scope: SnapshotScope, roots: list[str]) -> None:
        self._scope = scope
        self._roots = list(roots)
        self._epoch = blobs.epoch()
        if any(inner.startswith(outer + "/") for inner in roots for outer in roots):
            raise OSError("A root lies in another, as a worktree may in its bare repository.")
        with ExitStack() as resources:
            self._mounts = resources.enter_context(closing(Mounts(self._roots)))
            if not self._mounts.are_local():
                raise OSError("Changes on this file system are not all reported.")
            self.folders = resources.enter_context(closing(WatchedFolders()))
            self._mounted = mounted()
            self._caches = {
                os.fsencode(root): StatCache(blobs, scope, root, mounts_in(root, scope, self._mounted))
                for root in roots
            }
            self.close = resources.pop_all().close
        self._is_new = True
        self._unprotected: list[str] = []
        self._unsaved = 0

    def holds_for(self, blobs: Blobs, roots: list[str]) -> bool:
        return roots == self._roots and blobs.epoch() == self._epoch and not self._mounts.have_changed()

    @collector_paused()
    def capture(self, blobs: Blobs, progress: Progress, only_what_fits: bool) -> CaptureResult:
        folders = self.folders
        in_full = not folders.take_events() or self._is_new
        if self._is_new:
            self._is_new = False
            for cache in self._caches.values():
                folders.adopt(cache.listings)
        elif in_full:
            folders.check_all()
        for root in self._caches:
            folders.check_root(root)
        for path in self._unprotected:
            folders.suspect(os.fsencode(os.path.dirname(path)))
        result = self._scan(blobs, progress, only_what_fits)
        if folders.links_changed and not in_full:
            folders.check_all()
            result = self._scan(blobs, progress, only_what_fits)
        self._unprotected = list(result.unprotected)
        if self._unsaved >= WORTH_SAVING:
            self.save()
        return result

    def save(self) -> None:
        if self._unsaved:
            listings = self.folders.current.items()
            for root, cache in self._caches.items():
                inside = root + b"/"
                cache.save({path: listing for path, listing in listings if path.startswith(inside) or path == root})
        self._unsaved = 0

    def _scan(self, blobs: Blobs, progress: Progress, only_what_fits: bool) -> CaptureResult:
        folders = self.folders
        scan = Scan(blobs, self._scope, False, lambda files: progress("Scanning", files, None), self._mounted, folders)
        scanned = [scan.root(root, folders.earlier, folders.current) for root in self._roots]
        result = complete(blobs, scan, scanned, progress, only_what_fits)
        folders.settle()
        self._unsaved += sum(COST_OF_A_FILE + status.st_size for _, _, status in scan.unread)
        return result
