"""Keeps Python from taking stale bytecode for a restored source's.

It trusts a .pyc that has the source's size, and its modification time in whole seconds.
"""

import os
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from takeback.effects.files.plan.planner import FilePlan
from takeback.store.snapshots.trees import FILE
from takeback.store.system.plain_files import open_plain

_SECOND = 10**9
_HEADER = struct.Struct("<8xII")


def outdate_bytecode(plan: FilePlan) -> None:
    """Give each source that is written a second for which no bytecode of its size is cached."""
    now = time.time_ns()
    cached_in = cache(_cached_in)
    for path, entry in plan.writes.items():
        if not (entry and entry.kind == FILE and path.endswith(".py")):
            continue
        if (present := plan.disk.entry(path)) and present.ref == entry.ref:
            continue
        folder, name = os.path.split(path)
        stamps = [*_stamps(cached_in(folder).get(name.partition(".")[0], []))]
        if replaced := plan.disk.statuses.get(path):  # Its cache may lie elsewhere, under PYTHONPYCACHEPREFIX.
            stamps.append((replaced.st_mtime_ns // _SECOND, replaced.st_size))
        taken = {second for second, size in stamps if size == entry.size}
        mtime = plan.mtimes.get(path, now)
        # The file system's clock lags a little, and the file is written a little later.
        if any(second >= mtime // _SECOND - 1 for second in taken):
            while mtime // _SECOND in taken:
                mtime = (mtime // _SECOND + 1) * _SECOND
            plan.mtimes[path] = mtime


def _cached_in(folder: str) -> dict[str, list[str]]:
    """Return the .pyc files of each module: one for each version of Python, and for pytest."""
    found: dict[str, list[str]] = {}
    with suppress(OSError):
        for name in os.listdir(f"{folder}/__pycache__"):
            found.setdefault(name.partition(".")[0], []).append(f"{folder}/__pycache__/{name}")
    return found


def _stamps(paths: list[str]) -> Iterator[tuple[int, int]]:
    for path in paths:
        with suppress(OSError, struct.error), open_plain(path) as file:
            second, size = _HEADER.unpack(file.read(_HEADER.size))
            yield second, size
