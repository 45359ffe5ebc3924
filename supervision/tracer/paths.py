"""Resolve a path as a traced thread would, and name the result as the tracer sees it.

Most paths hold no link and come from a thread with the tracer's own view of the files, so they are only checked. The
rest are walked a name at a time, because the kernel would take `/` and `/proc/self` to be the tracer's.
"""

import ctypes
import errno
import os
import re
import struct
from contextlib import suppress
from stat import S_ISLNK

from takeback.supervision.tracer import kernel
from takeback.supervision.tracer.tracees import BadAddress, Thread, Unreadable

Found = tuple[bytes, os.stat_result | None]
"""A path, and what is there."""

_SLASH = ord("/")
_O_PATH = 0o10000000
_MOST_LINKS = 40
_NO_LINKS = 4
_FOLDER_WITHOUT_LINKS = struct.pack("QQQ", _O_PATH | os.O_DIRECTORY | os.O_CLOEXEC, 0, _NO_LINKS)
_HOW_SIZE = ctypes.c_size_t(len(_FOLDER_WITHOUT_LINKS))
_OPENAT2 = kernel.CALLS["openat2"]
_LEADS_NOWHERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
_needs_walk = re.compile(rb"//|/\.\.?/|/\.{0,2}\Z").search
_syscall = ctypes.PyDLL(None).syscall


def resolve(thread: Thread, start: int, path: bytes, follow: bool) -> Found | None:
    """Resolve a path from the descriptor `start`, and `follow` a link at its end.

    None means that its folder does not exist, or that it is no file which the tracer can reach, such as a pipe or a
    file in a sandbox's private mount.
    """
    if not path:
        return None
    if thread.has_our_view or has_our_view(thread):
        whole = path if path[0] == _SLASH else _target(thread, start) + b"/" + path.removeprefix(b"./")
        if not _needs_walk(whole) and whole[0] == _SLASH and (b"/" not in path or _is_plain_folder(whole)):
            try:
                status = os.lstat(whole)
                if not (follow and S_ISLNK(status.st_mode)):
                    return whole, status
            except FileNotFoundError:
                if b" (deleted)/" not in whole:
                    return whole, None
            except OSError:
                pass
    return _walk(thread, b"/" if thread.has_our_view else thread.folder + b"root", start, path, follow)


def resolve_in_root(thread: Thread, start: int, path: bytes, follow: bool) -> Found | None:
    """Resolve a path as if `start` were the root, which `openat2` can ask for."""
    has_our_view(thread)
    return _walk(thread, thread.folder + _link_of(start), start, path, follow) if path else None


def of_descriptor(thread: Thread, fd: int) -> Found | None:
    """Name the file that a thread has open, or its working folder."""
    if thread.has_our_view or has_our_view(thread):
        path = _target(thread, fd)
        if path[0] != _SLASH:
            return None
        if not path.endswith(b" (deleted)"):
            try:
                return path, os.lstat(path)
            except OSError:
                pass
    opened = _open_link(thread.folder + _link_of(fd))
    try:
        return _name(thread, opened)
    finally:
        os.close(opened)


def has_our_view(thread: Thread) -> bool:
    if thread.has_our_view is None:
        try:
            same_mounts = os.readlink(thread.folder + b"ns/mnt") == os.readlink(b"/proc/self/ns/mnt")
            thread.has_our_view = same_mounts and os.readlink(thread.folder + b"root") == b"/"
        except OSError as error:
            raise _why_not(error) from None
    return thread.has_our_view


def _is_plain_folder(path: bytes) -> bool:
    """Whether the path's folder exists, and no link leads to it."""
    fd = _syscall(_OPENAT2, kernel.AT_FDCWD, path[: path.rfind(b"/") + 1], _FOLDER_WITHOUT_LINKS, _HOW_SIZE)
    if fd < 0:
        return False
    os.close(fd)
    return True


def _link_of(fd: int) -> bytes:
    fd = kernel.as_int(fd)
    return b"cwd" if fd == kernel.AT_FDCWD else b"fd/%d" % fd


def _target(thread: Thread, fd: int) -> bytes:
    try:
        return os.readlink(thread.folder + _link_of(fd))
    except OSError as error:
        raise _why_not(error) from None


def _open_link(link: bytes) -> int:
    try:
        return os.open(link, _O_PATH)
    except OSError as error:
        raise _why_not(error) from None


def _why_not(error: OSError) -> Exception:
    return BadAddress() if error.errno in (errno.ENOENT, errno.ESRCH) else Unreadable()


def _walk(thread: Thread, root_link: bytes, start: int, path: bytes, follow: bool) -> Found | None:
    root = _open_link(root_link)
    opened = [root]

    def enter(name: bytes, folder: int | None, flags: int = os.O_NOFOLLOW) -> int:
        opened.append(os.open(name, _O_PATH | flags, dir_fd=folder))
        return opened[-1]

    try:
        here = root
        if path[0] != _SLASH:
            opened.append(here := _open_link(thread.folder + _link_of(start)))
        names = _names(path)
        links = 0
        while names:
            name = names.pop()
            if name == b".." and _is_same_place(here, root):
                continue
            try:
                status = os.lstat(name, dir_fd=here)
            except FileNotFoundError:
                folder = None if names else _name(thread, here)
                return folder and (folder[0].rstrip(b"/") + b"/" + name, None)
            if not S_ISLNK(status.st_mode) or not (names or follow):
                here = enter(name, here)
            elif (links := links + 1) > _MOST_LINKS:
                return None
            elif not _is_in_proc(here):
                target = os.readlink(name, dir_fd=here)
                here = root if target.startswith(b"/") else here
                names += _names(target)
            elif name == b"self":
                here = enter(b"/proc/%d" % thread.process.pid, None)
            elif name == b"thread-self":
                here = enter(b"/proc/%d/task/%d" % (thread.process.pid, thread.tid), None)
            else:  # Such a link leads to an open file, whatever its text says.
                here = enter(name, here, 0)
        return _name(thread, here)
    except OSError as error:
        if error.errno in _LEADS_NOWHERE or (error.errno == errno.EACCES and _has_our_rights(thread)):
            return None
        raise Unreadable from None
    finally:
        for fd in opened:
            os.close(fd)


def _names(path: bytes) -> list[bytes]:
    return [name for name in reversed(path.split(b"/")) if name not in (b"", b".")]


def _is_in_proc(fd: int) -> bool:
    described = (ctypes.c_long * 32)()
    return bool(kernel.libc.fstatfs(fd, described) == 0 and described[0] == 0x9FA0)


def _has_our_rights(thread: Thread) -> bool:
    with suppress(OSError):
        return os.readlink(thread.folder + b"ns/user") == os.readlink(b"/proc/self/ns/user")
    return False


def _is_same_place(one: int, other: int) -> bool:
    return os.path.sameopenfile(one, other) and _mount_id(one) == _mount_id(other)


def _name(thread: Thread, fd: int) -> Found | None:
    """Find the path by which the tracer reaches an open file."""
    status = os.fstat(fd)
    try:
        path = os.readlink(b"/proc/self/fd/%d" % fd)
    except OSError:
        raise Unreadable from None
    if path[0] != _SLASH or (status.st_nlink == 0 and path.endswith(b" (deleted)")):
        return None
    if thread.has_our_view and not path.endswith(b" (deleted)"):
        return path, status
    if _is_at(path, status):
        return path, status
    if not thread.has_our_view:
        for other in _through_our_mounts(thread, fd, path):
            if _is_at(other, status):
                return other, status
    if path.endswith(b" (deleted)"):  # It has another name, which nothing tells.
        raise Unreadable
    return None


def _is_at(path: bytes, status: os.stat_result) -> bool:
    with suppress(OSError):
        folder = os.path.dirname(path)
        return os.path.samestat(os.lstat(path), status) and os.path.realpath(folder) == folder
    return False


def _through_our_mounts(thread: Thread, fd: int, path: bytes) -> list[bytes]:
    """List where the tracer's mounts show the place that another mount namespace has at `path`."""
    theirs = _mounts(thread.folder).get(_mount_id(fd))
    if theirs is None:
        return []
    device, shown, point = theirs
    # Its table is relative to its root, and the path to the root of its namespace.
    point = os.readlink(thread.folder + b"root").rstrip(b"/") + point
    within = shown + path.removeprefix(point).rstrip(b"/")
    ours = sorted(_mounts(b"/proc/self/").values(), key=lambda mount: len(mount[1]))
    return [
        our_point + within[len(our_shown) :] or b"/"
        for our_device, our_shown, our_point in ours
        if our_device == device and (within + b"/").startswith(our_shown + b"/")
    ]


def _mount_id(fd: int) -> bytes:
    with open(f"/proc/self/fdinfo/{fd}", "rb") as file:
        return file.read().partition(b"mnt_id:")[2].split()[0]


def _mounts(process_folder: bytes) -> dict[bytes, tuple[bytes, bytes, bytes]]:
    """Map each mount's id to its device, the folder of that which it shows, and its place, with no slash at the end."""
    with open(process_folder + b"mountinfo", "rb") as file:
        rows = [line.split(b" ", 5) for line in file]
    return {row[0]: (row[2], _unescaped(row[3]), _unescaped(row[4])) for row in rows}


def _unescaped(field: bytes) -> bytes:
    return re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), field).rstrip(b"/")
