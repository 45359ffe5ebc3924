"""Snapshot the files outside the roots that a symbolic link leads to, such as a shared `.env`.

A write to the link lands there.
"""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress

from takeback.store.blobs.store import Blobs
from takeback.store.snapshots.chunks import CHUNK, read_entry
from takeback.store.snapshots.stat_cache import identity
from takeback.store.snapshots.trees import UNPROTECTED, Entry
from takeback.store.system.paths import is_within

MOST_LINKS = 100
_NOT_FILES = ("/dev", "/proc", "/sys")


def leads_out(folder: bytes, target: bytes, root: bytes) -> bool:
    """Whether a link leads out of the root, by its text alone.

    A chain of links that leaves the root has one of which this is true.
    """
    if not target.startswith(b"/") and b".." not in target:
        return False
    return not os.path.normpath(os.path.join(folder, target)).startswith(root + b"/")


def find(links: Iterable[bytes], covered: Iterable[str]) -> dict[str, str]:
    """Map each target to a link that leads to it.

    Of a forest of links, as Bazel and Nix make, only the shallowest count.
    """
    found: dict[str, str] = {}
    known = [*covered, *_NOT_FILES]
    for link in sorted(links, key=lambda link: (link.count(b"/"), link))[:MOST_LINKS]:
        if not os.path.isdir(link):
            target = os.fsdecode(os.path.realpath(link))
            if not any(is_within(target, root) for root in known):
                found.setdefault(target, os.fsdecode(link))
    return found


def look_at(blobs: Blobs, targets: Iterable[str]) -> dict[str, Entry | None]:
    """Return the entries of those targets that are files which this user can write, or that are missing."""
    found: dict[str, Entry | None] = {}
    for target in targets:
        with suppress(OSError):
            if not os.path.lexists(target):
                found[target] = None
            elif stat.S_ISREG((status := os.lstat(target)).st_mode) and _may_change(target, status):
                found[target] = _entry_of(blobs, target, status)
    return found


def _may_change(target: str, status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() or os.access(target, os.W_OK)


def _entry_of(blobs: Blobs, target: str, status: os.stat_result) -> Entry:
    # A virtual environment's interpreter is not worth reading at each snapshot.
    if status.st_size <= CHUNK:
        return read_entry(target, lambda data: blobs.put_many([data])[0])
    why = b"it is a large file outside the workspace"
    return Entry(UNPROTECTED, stat.S_IMODE(status.st_mode), identity(status), why)
