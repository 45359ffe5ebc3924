"""Snapshots that look only where the kernel has reported a change."""

from takeback.store.blobs import Blobs
from takeback.store.capture import Capture, Progress, capture, no_progress
from takeback.store.scope import Scope


class Watcher:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def capture(self, blobs: Blobs, roots: list[str], progress: Progress = no_progress) -> Capture:
        return capture(blobs, self._scope, roots, progress=progress)

    def close(self) -> None:
        pass
