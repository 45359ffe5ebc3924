"""Lists the ignored files as an action found them, to tell whether it has left a copy of one that it deleted."""

import os
import stat
import zlib
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from takeback.store.snapshots.chunks import open_for_reading
from takeback.store.snapshots.scope import CACHE_FOLDERS, SnapshotScope
from takeback.store.snapshots.trees import Snapshot
from takeback.store.system import mounts
from takeback.store.system.atomic_files import read_hint, write_json

MOST_LISTED = 2_000
SMALL = 256
"""Below this many bytes, two files too often have one size by chance."""
_FILE = "ignored.json"
_REPLACEABLE = (*CACHE_FOLDERS, b"/node_modules", b"/target", b"/build", b"/dist", b"/.next", b"/.gradle", b"/.git")
_SIGNS_OF_REPLACEABLE = {"CACHEDIR.TAG", "pyvenv.cfg", "conda-meta", "CMakeCache.txt"}


class Listed(NamedTuple):
    inode: int
    size: int
    checksum: int
    """Of a small file. It is too short to give away a secret."""


def list_ignored(snapshot: Snapshot, scope: SnapshotScope) -> dict[str, Listed]:
    """List some ignored files, the shallowest first. Caches, packages and build outputs are left out."""
    if all(pattern.startswith("!") for pattern in scope.settings.ignore):  # Those only protect.
        return {}
    due = deque(path for path, _ in snapshot.ignored_in(scope.workspace, MOST_LISTED))
    listed = {}
    budget = MOST_LISTED - len(due)
    mount_points = mounts.mounted()
    while due:
        if (path := due.popleft()) in mount_points or path == scope.home:
            continue
        with suppress(OSError):
            status = os.lstat(path)
            if stat.S_ISREG(status.st_mode) and status.st_size:
                listed[path] = Listed(status.st_ino, status.st_size, checksum(path, status.st_size))
            elif stat.S_ISDIR(status.st_mode) and budget > 0 and not os.fsencode(path).endswith(_REPLACEABLE):
                with os.scandir(path) as items:
                    names = [item.name for _, item in zip(range(budget), items, strict=False)]
                if _SIGNS_OF_REPLACEABLE.isdisjoint(names):
                    due += (f"{path}/{name}" for name in names)
                    budget -= len(names)
    return listed


def checksum(path: str, size: int) -> int:
    if size < SMALL:
        with suppress(OSError), open(open_for_reading(path), "rb") as file:
            return zlib.crc32(file.read(SMALL)) & 0xFFFF
    return 0


def note(run_folder: Path, since_ns: int, snapshot: Snapshot, scope: SnapshotScope) -> None:
    if listed := list_ignored(snapshot, scope):
        with suppress(OSError):  # A full disk must not keep an action from being recorded.
            write_json(run_folder / _FILE, {"since": since_ns, "files": listed}, durable=False)


def noted(run_folder: Path, since_ns: int) -> dict[str, Listed]:
    stored = read_hint(run_folder / _FILE)
    if not stored or stored["since"] != since_ns:
        return {}
    return {path: Listed(*fields) for path, fields in stored["files"].items()}
