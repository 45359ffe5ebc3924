"""Watch folders with Linux's inotify, and tell where it can be relied on."""

import ctypes
import fcntl
import os
import select
import struct
import sys
import termios
from collections.abc import Iterator

from takeback.store.system.mounts import TABLE, Mount, parse
from takeback.store.system.paths import is_within

MODIFIED, ATTRIBUTES, CLOSED_AFTER_WRITING = 0x2, 0x4, 0x8
MOVED_FROM, MOVED_TO, CREATED, DELETED = 0x40, 0x80, 0x100, 0x200
OVERFLOW = 0x4000

_CHANGES = MODIFIED | ATTRIBUTES | CLOSED_AFTER_WRITING | MOVED_FROM | MOVED_TO | CREATED | DELETED
_EVENT_HEADER = struct.Struct("iIII")

# On any other, such as NFS or FUSE, files can change without this kernel's knowledge.
LOCAL_FILE_SYSTEMS = {"bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "ramfs", "tmpfs", "xfs", "zfs"}


class Inotify:
    """An inotify instance. Raises `OSError` where there is no such thing, or the user has no instance or watch left."""

    def __init__(self) -> None:
        if sys.platform != "linux":
            raise OSError("Only Linux has inotify.")
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._fd = _checked(self._libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK))

    def watch(self, folder_fd: int) -> int:
        """Watch a folder, and return the number that its events will bear.

        That stays the same for as long as it is watched.
        """
        # A path might lead to another folder by now.
        return _checked(self._libc.inotify_add_watch(self._fd, b"/proc/self/fd/%d" % folder_fd, _CHANGES))

    def unwatch(self, watch: int) -> None:
        self._libc.inotify_rm_watch(self._fd, watch)  # Fails if the folder is gone, and its watch with it.

    def events(self) -> Iterator[tuple[int, int, bytes]]:
        """Yield the watch, kind and name of the events that are queued now.

        A busy writer cannot make this go on for ever.
        """
        (size,) = struct.unpack("i", fcntl.ioctl(self._fd, termios.FIONREAD, bytes(4)))
        data = os.read(self._fd, size) if size else b""
        offset = 0
        while offset < len(data):
            watch, kind, _, length = _EVENT_HEADER.unpack_from(data, offset)
            offset += _EVENT_HEADER.size + length
            yield watch, kind, data[offset - length : offset].rstrip(b"\0")

    def close(self) -> None:
        os.close(self._fd)


class Mounts:
    """The file systems that some roots lie on, or hold. Mounting one causes no event in any folder."""

    def __init__(self, roots: list[str]) -> None:
        self._roots = roots
        self._table = open(TABLE, "rb", buffering=0)  # noqa: SIM115 - `close` does
        self._alarm = select.poll()
        self._alarm.register(self._table, select.POLLPRI)
        self._mounts = self._read()

    def are_local(self) -> bool:
        return all(mount.kind in LOCAL_FILE_SYSTEMS for mount in self._mounts)

    def have_changed(self) -> bool:
        return bool(self._alarm.poll(0)) and self._read() != self._mounts

    def close(self) -> None:
        self._table.close()

    def _read(self) -> list[Mount]:
        self._table.seek(0)
        mounts = parse(self._table.readall())
        points = {mount.point for mount in mounts}
        relevant = {point for point in points for root in self._roots if is_within(point, root)}
        for root in self._roots:
            relevant.add(max((point for point in points if is_within(root, point)), key=len, default="/"))
        unknown = [Mount(point, "unknown", "") for point in relevant - points]
        return [mount for mount in mounts if mount.point in relevant] + unknown


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
