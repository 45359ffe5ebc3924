"""Read what is mounted where. A run protects the mounts that it began with, and enters no other."""

import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from takeback.store.system.atomic_files import read_hint, write_json
from takeback.store.system.paths import is_within, overlap

TABLE = "/proc/thread-self/mountinfo"
NEW = "something was mounted there after the run began"
GONE = "what was mounted there when the run began is gone"
FILE_NAME = "mounts.json"
_SYSTEM_FOLDERS = ("/proc/", "/sys/")


class Mount(NamedTuple):
    point: str
    kind: str
    source: str
    """With the folder of it that a bind mount shows. A device's name is left out, since a reboot may change it."""


def parse(table: bytes) -> list[Mount]:
    mounts = []
    for line in table.splitlines():
        head, _, tail = line.partition(b" - ")
        folder, point = map(_unescaped, head.split(b" ")[3:5])
        if not point.startswith(_SYSTEM_FOLDERS):
            kind, source = map(_unescaped, tail.split(b" ")[:2])
            # A bound file that has been replaced at its source is still the one that was mounted.
            source = ("" if source.startswith("/dev/") else source) + folder.removesuffix("//deleted")
            mounts.append(Mount(point, kind, source))
    return mounts


def mounted() -> dict[str, str]:
    """Map each mount point to a description of all that is mounted on it."""
    found: dict[str, str] = {}
    for point, kind, source in _read():
        found[point] = f"{found.get(point, '')}{kind} {source};"
    return found


def at_start(workspace: str) -> dict[str, str]:
    """Return the mounts for a new run to remember.

    Its own folder is known by inode, since a container and its host see other mounts there.
    """
    found = {point: what for point, what in mounted().items() if not is_within(workspace, point)}
    return {**found, workspace: _inode_of(workspace)}


def known_to(run_folder: Path, workspace: str) -> dict[str, str]:
    """Return the mounts that a run began with. They are noted the first time that this is asked."""
    known: dict[str, str] | None = read_hint(run_folder / FILE_NAME)
    return accept(run_folder, at_start(workspace)) if known is None else known


def accept(run_folder: Path, known: dict[str, str]) -> dict[str, str]:
    if run_folder.is_dir():
        with suppress(OSError):
            write_json(run_folder / FILE_NAME, known)
    return known


def with_those_of(paths: list[str], known: Mapping[str, str]) -> dict[str, str]:
    """Add what is now mounted in and above newly tracked paths to the known mounts."""
    others = {point: what for point, what in known.items() if not overlap([point], paths)}
    return others | {point: what for point, what in mounted().items() if overlap([point], paths)}


def barriers(workspace: str, known: Mapping[str, str], now: Mapping[str, str]) -> dict[str, str]:
    """Return the paths that must not be entered, each with the reason."""
    found = {
        point: NEW if point in now else GONE
        for point in known.keys() | now.keys()
        if known.get(point) != now.get(point) and not is_within(workspace, point)
    }
    if workspace in now and workspace in known and known[workspace] != _inode_of(workspace):
        found[workspace] = NEW
    return found


def _inode_of(path: str) -> str:
    with suppress(OSError):
        return f"inode {os.lstat(path).st_ino}"
    return ""


def _read() -> list[Mount]:
    if sys.platform != "linux":
        import psutil

        return [Mount(each.mountpoint, each.fstype, "") for each in psutil.disk_partitions(all=True)]
    with suppress(FileNotFoundError), open(TABLE, "rb", buffering=0) as table:
        return parse(table.readall())
    return []


def _unescaped(field: bytes) -> str:
    if b"\\" in field:
        field = re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), field)
    return os.fsdecode(field)
