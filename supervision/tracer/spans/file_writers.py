"""Find out who is writing a file: which ones the run holds open, and when another process has written one."""

import fcntl
import os
import stat
import struct
import termios
import time
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress

from takeback.supervision.tracer.kernel import libc, status_of
from takeback.supervision.tracer.spans.file_copies import CpuBudget

WRITTEN, CLOSED = 0x2, 0x8
"""The kernel joins equal events that follow each other. Only the writes between them keep two closes apart."""
MOVED_AWAY, MOVED_HERE, CREATED, DELETED = 0x40, 0x80, 0x100, 0x200
_NAME_CHANGED = MOVED_AWAY | MOVED_HERE | CREATED | DELETED
_ONLY_NAMED_FILES_OF_A_FOLDER = 0x04000000 | 0x01000000
_EVENT = struct.Struct("iIII")
_LOOK_AGAIN_AFTER = 0.25


def open_files(pids: Iterable[int]) -> Iterator[tuple[int, int, str]]:
    """Yield the files that some processes have open for writing: the process, the inode, and the descriptor's link."""
    for pid in pids:
        try:
            links = [f"/proc/{pid}/fd/{fd}" for fd in os.listdir(f"/proc/{pid}/fd")]
        except OSError:
            continue
        for link in links:
            try:
                # The link's own mode tells how the file was opened.
                if os.lstat(link).st_mode & stat.S_IWUSR and stat.S_ISREG((status := os.stat(link)).st_mode):
                    yield pid, status.st_ino, link
            except OSError:
                continue


def mapped_files(pids: Iterable[int]) -> set[int]:
    """Return the inodes in some processes' shared maps, which can be written after their descriptors are closed."""
    inodes = set()
    for pid in pids:
        with suppress(OSError), open(f"/proc/{pid}/maps", "rb") as lines:
            fields = (line.split(None, 5) for line in lines if b"s " in line)
            inodes |= {int(each[4]) for each in fields if each[1].endswith(b"s")}
    return inodes


class FolderEvents:
    """Hears whenever anybody writes a file in some folders, closes it afterwards, or changes a name there.

    The kernel does not say who it was. But an event beyond those that the run's calls explain is another process's.
    """

    def __init__(self) -> None:
        self._fd: int = libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK)
        self.watches: dict[str, int] = {}
        """By folder. One that could not be watched has -1."""
        self._folders: dict[int, str] = {}

    def watch(self, folder: str, now_at: str | None = None) -> None:
        """Watch a folder. One that is about to be renamed is `now_at` another path."""
        mask = WRITTEN | CLOSED | _NAME_CHANGED | _ONLY_NAMED_FILES_OF_A_FOLDER
        watch = self.watches[folder] = libc.inotify_add_watch(self._fd, os.fsencode(now_at or folder or "/"), mask)
        if watch >= 0:
            if (earlier := self._folders.get(watch, folder)) != folder:
                self.watches.pop(earlier, None)
            self._folders[watch] = folder

    def keep_only(self, folders: Set[str]) -> None:
        self.watches = {folder: watch for folder, watch in self.watches.items() if folder in folders}
        for watch in self._folders.keys() - set(self.watches.values()):
            libc.inotify_rm_watch(self._fd, watch)
            del self._folders[watch]

    def take(self) -> Iterator[tuple[str, int]]:
        """Yield the path and the kind of each event so far."""
        try:
            (size,) = struct.unpack("i", fcntl.ioctl(self._fd, termios.FIONREAD, bytes(4)))
            data = os.read(self._fd, size) if size else b""
        except (OSError, ValueError):  # The user has no instance left.
            return
        offset = 0
        while offset < len(data):
            watch, kind, _, length = _EVENT.unpack_from(data, offset)
            offset += _EVENT.size + length
            if length and watch in self._folders:
                name = os.fsdecode(data[offset - length : offset].rstrip(b"\0"))
                yield f"{self._folders[watch]}/{name}", kind

    def close(self) -> None:
        with suppress(OSError):
            os.close(self._fd)


class OtherHolders:
    """Knows the other processes that keep a file open for writing, as a server does with its log or its database.

    Their writes cause no close. So one that has written anything, while such a file has changed, may have written it.
    """

    def __init__(self, own: Set[int]) -> None:
        self._own = own
        self._budget = CpuBudget(0.1, 0.01)
        self._by_inode: dict[int, set[int]] = {}
        self._looked_at = 0.0

    def writes_by(self, status: os.stat_result, since: float = 0) -> dict[int, bytes]:
        """Return a file's other holders, as a search `since` a moment has them, each with its count of writes."""
        if self._looked_at < max(since, time.monotonic() - _LOOK_AGAIN_AFTER) and self._budget.has_room():
            with self._budget:
                self._look()
        counts = {}
        for pid in self._by_inode.get(status.st_ino, ()):
            with suppress(OSError), open(f"/proc/{pid}/io", "rb") as file:
                is_ours = int(status_of(pid)["TracerPid"]) == os.getpid()  # Its fork had not been heard of yet.
                if not is_ours and any(os.path.samestat(os.stat(it), status) for _, _, it in open_files([pid])):
                    counts[pid] = next((line for line in file if line.startswith(b"wchar")), b"")
        return counts

    def _look(self) -> None:
        self._looked_at = time.monotonic()
        self._by_inode = {}
        pids = {int(name) for name in os.listdir("/proc") if name.isdecimal()}
        for pid, inode, _ in open_files(pids - self._own):
            self._by_inode.setdefault(inode, set()).add(pid)
