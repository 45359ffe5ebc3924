"""Read from a stopped call which path it is about to change, and how."""

import os
import struct
import sys
from collections.abc import Callable
from stat import S_ISDIR, S_ISREG

from takeback.store.runs.trace_record import ChangeKind
from takeback.supervision.tracer import kernel
from takeback.supervision.tracer.call_filter import WRITING_FLAGS
from takeback.supervision.tracer.kernel import AT_FDCWD
from takeback.supervision.tracer.observer import ChangingCall
from takeback.supervision.tracer.paths import Found, of_descriptor, resolve, resolve_in_root
from takeback.supervision.tracer.tracees import Thread

Arguments = list[int]
Reader = Callable[[Thread, Arguments], ChangingCall | None]

NO_FOLLOW, EMPTY_PATH = 0x100, 0x1000
_REMOVE_FOLDER, _FOLLOW = 0x200, 0x400
_NO_REPLACE, _EXCHANGE = 1, 2
_NAMES_NO_FILE = 0o10000000 | 0o20000000
"""O_PATH and O_TMPFILE."""
_CHANGES_CONTENTS = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_ONLY_NEW = os.O_CREAT | os.O_EXCL
_IN_ROOT = 0x10
_UNIX = b"\1\0"
_NO_FILES = (b"/proc/", b"/sys/")
_ENCODING = sys.getfilesystemencoding()


def _call(
    thread: Thread, name: str, kind: ChangeKind, found: Found, source: Found | None = None, flags: int = 0
) -> ChangingCall | None:
    path, before = found
    if path.startswith(_NO_FILES):
        return None
    origin = os.fsdecode(source[0]) if source else None
    return ChangingCall(thread.process, name, kind, path.decode(_ENCODING, "surrogateescape"), before, origin, flags)


def at(thread: Thread, start: int, address: int, flags: int) -> Found | None:
    """Resolve the path of a call that takes the usual `AT_` flags."""
    path = thread.text(address) if address else b""
    if not path and (flags & EMPTY_PATH or not address):
        return of_descriptor(thread, start)
    return resolve(thread, start, path, not flags & NO_FOLLOW or path.endswith(b"/"))


def _open(thread: Thread, start: int, path: bytes, flags: int, in_root: bool = False) -> ChangingCall | None:
    if flags & _NAMES_NO_FILE or (path == b"/dev/null" and not in_root):
        return None
    flags &= 0xFFFFFFFF
    only_new = flags & _ONLY_NEW == _ONLY_NEW
    found = (resolve_in_root if in_root else resolve)(thread, start, path, not (only_new or flags & os.O_NOFOLLOW))
    if found is None:
        return None
    if found[1] is None:
        return _call(thread, "open", "create", found, None, flags) if flags & os.O_CREAT else None
    if only_new or not flags & _CHANGES_CONTENTS or not S_ISREG(found[1].st_mode):
        return None
    return _call(thread, "open", "write", found, None, flags)


def _openat2(thread: Thread, arguments: Arguments) -> ChangingCall | None:
    flags, _, how = struct.unpack("QQQ", thread.read(arguments[2], 24).ljust(24, b"\0"))
    if not flags & WRITING_FLAGS:
        return None
    return _open(thread, arguments[0], thread.text(arguments[1]), flags, bool(how & _IN_ROOT))


def _truncate(thread: Thread, found: Found | None) -> ChangingCall | None:
    return _call(thread, "truncate", "write", found) if found and found[1] and S_ISREG(found[1].st_mode) else None


def _create(thread: Thread, name: str, start: int, path: bytes) -> ChangingCall | None:
    found = resolve(thread, start, path, False)
    return _call(thread, name, "create", found) if found and found[1] is None else None


def _delete(thread: Thread, start: int, address: int, flags: int) -> ChangingCall | None:
    found = resolve(thread, start, thread.text(address), False)
    is_folder = bool(flags & _REMOVE_FOLDER)
    if not found or not found[1] or S_ISDIR(found[1].st_mode) != is_folder:
        return None
    return _call(thread, "rmdir" if is_folder else "unlink", "delete", found)


def _rename(thread: Thread, old_start: int, old: int, new_start: int, new: int, flags: int) -> ChangingCall | None:
    source = resolve(thread, old_start, thread.text(old), False)
    if not source or not source[1]:
        return None
    found = resolve(thread, new_start, thread.text(new), False)
    if not found or (found[1] and (flags & _NO_REPLACE or os.path.samestat(found[1], source[1]))):
        return None
    return _call(thread, "rename", "exchange" if flags & _EXCHANGE else "rename", found, source)


def _link(thread: Thread, old_start: int, old: int, new_start: int, new: int, flags: int) -> ChangingCall | None:
    found = resolve(thread, new_start, thread.text(new), False)
    if not found or found[1]:
        return None
    source = at(thread, old_start, old, flags & EMPTY_PATH | (0 if flags & _FOLLOW else NO_FOLLOW))
    return None if source and not source[1] else _call(thread, "link", "link", found, source)


def _bind(thread: Thread, arguments: Arguments) -> ChangingCall | None:
    address = socket_address(thread, arguments)
    return _create(thread, "bind", AT_FDCWD, address[2:].partition(b"\0")[0]) if address[:2] == _UNIX else None


def socket_address(thread: Thread, arguments: Arguments) -> bytes:
    return thread.read(arguments[1], max(1, min(kernel.as_int(arguments[2]), 128)))


def _metadata(name: str, find: Callable[[Thread, Arguments], Found | None]) -> Reader:
    def read(thread: Thread, arguments: Arguments) -> ChangingCall | None:
        found = find(thread, arguments)
        return _call(thread, name, "metadata", found) if found and found[1] else None

    return read


def _by_path(thread: Thread, arguments: Arguments) -> Found | None:
    return resolve(thread, AT_FDCWD, thread.text(arguments[0]), True)


def _by_link(thread: Thread, arguments: Arguments) -> Found | None:
    return at(thread, AT_FDCWD, arguments[0], NO_FOLLOW)


def _by_descriptor(thread: Thread, arguments: Arguments) -> Found | None:
    return of_descriptor(thread, arguments[0])


def _with_flags_at(index: int | None) -> Callable[[Thread, Arguments], Found | None]:
    return lambda thread, given: at(thread, given[0], given[1], given[index] if index else 0)


_READERS: dict[str, Reader] = {
    "open": lambda thread, given: _open(thread, AT_FDCWD, thread.text(given[0]), given[1]),
    "creat": lambda thread, given: _open(
        thread, AT_FDCWD, thread.text(given[0]), os.O_CREAT | os.O_WRONLY | os.O_TRUNC
    ),
    "openat": lambda thread, given: _open(thread, given[0], thread.text(given[1]), given[2]),
    "openat2": _openat2,
    "truncate": lambda thread, given: _truncate(thread, _by_path(thread, given)),
    "ftruncate": lambda thread, given: _truncate(thread, of_descriptor(thread, given[0])),
    "unlink": lambda thread, given: _delete(thread, AT_FDCWD, given[0], 0),
    "unlinkat": lambda thread, given: _delete(thread, given[0], given[1], given[2]),
    "rmdir": lambda thread, given: _delete(thread, AT_FDCWD, given[0], _REMOVE_FOLDER),
    "rename": lambda thread, given: _rename(thread, AT_FDCWD, given[0], AT_FDCWD, given[1], 0),
    "renameat": lambda thread, given: _rename(thread, given[0], given[1], given[2], given[3], 0),
    "renameat2": lambda thread, given: _rename(thread, *given[:5]),
    "link": lambda thread, given: _link(thread, AT_FDCWD, given[0], AT_FDCWD, given[1], 0),
    "linkat": lambda thread, given: _link(thread, *given[:5]),
    "symlink": lambda thread, given: _create(thread, "symlink", AT_FDCWD, thread.text(given[1])),
    "symlinkat": lambda thread, given: _create(thread, "symlink", given[1], thread.text(given[2])),
    "mkdir": lambda thread, given: _create(thread, "mkdir", AT_FDCWD, thread.text(given[0])),
    "mkdirat": lambda thread, given: _create(thread, "mkdir", given[0], thread.text(given[1])),
    "mknod": lambda thread, given: _create(thread, "mknod", AT_FDCWD, thread.text(given[0])),
    "mknodat": lambda thread, given: _create(thread, "mknod", given[0], thread.text(given[1])),
    "bind": _bind,
    "chmod": _metadata("chmod", _by_path),
    "fchmod": _metadata("chmod", _by_descriptor),
    "fchmodat": _metadata("chmod", _with_flags_at(None)),
    "fchmodat2": _metadata("chmod", _with_flags_at(3)),
    "chown": _metadata("chown", _by_path),
    "lchown": _metadata("chown", _by_link),
    "fchown": _metadata("chown", _by_descriptor),
    "fchownat": _metadata("chown", _with_flags_at(4)),
    "utime": _metadata("utimes", _by_path),
    "utimes": _metadata("utimes", _by_path),
    "futimesat": _metadata("utimes", _with_flags_at(None)),
    "utimensat": _metadata("utimes", _with_flags_at(3)),
    "setxattr": _metadata("xattr", _by_path),
    "lsetxattr": _metadata("xattr", _by_link),
    "fsetxattr": _metadata("xattr", _by_descriptor),
    "setxattrat": _metadata("xattr", _with_flags_at(2)),
    "removexattr": _metadata("xattr", _by_path),
    "lremovexattr": _metadata("xattr", _by_link),
    "fremovexattr": _metadata("xattr", _by_descriptor),
    "removexattrat": _metadata("xattr", _with_flags_at(2)),
}
READERS = {kernel.CALLS[name]: reader for name, reader in _READERS.items() if name in kernel.CALLS}
"""By the call's number. Each returns None for a call that will change no file."""


def inherited(thread: Thread) -> list[ChangingCall]:
    """List the files that a command begins with open for writing, as if it had opened them."""
    links = thread.folder + b"fd/"
    writable = [int(fd) for fd in os.listdir(links) if os.lstat(links + fd).st_mode & 0o200]
    files = [
        found for fd in writable if (found := of_descriptor(thread, fd)) and found[1] and S_ISREG(found[1].st_mode)
    ]
    return [call for found in files if (call := _call(thread, "open", "write", found, None, os.O_WRONLY))]
