"""Act on the stopped calls that change no path: connects, execs, and those that bear on what the tracer can see."""

import os
import re
import struct
import time
from _socket import AF_INET, AF_INET6, AF_UNIX, inet_ntop
from collections.abc import Callable
from contextlib import suppress
from stat import S_ISGID, S_ISREG, S_ISUID, S_IXGRP

from takeback.store.runs.trace_record import TracedConnect, UnseenWay, UnseenWriting
from takeback.supervision.tracer import kernel, paths
from takeback.supervision.tracer.changing_calls import Arguments, at, socket_address
from takeback.supervision.tracer.name_lookups import NAME_SERVER_PORT, NameLookup
from takeback.supervision.tracer.observer import TracedProgram
from takeback.supervision.tracer.tracees import BadAddress, Thread, Tracee, Unreadable

_KERNEL_POLLS = 2
_RING_IS_REGISTERED = 1 << 4
_RING_CHANGES = {
    *(b"OPENAT", b"OPENAT2", b"RENAMEAT", b"UNLINKAT", b"MKDIRAT", b"SYMLINKAT", b"LINKAT", b"FSETXATTR", b"SETXATTR"),
    *(b"18", b"28", b"35", b"36", b"37", b"38", b"39", b"41", b"42", b"BIND"),
}
"""By name and, as older kernels show them, by number. To write, a ring needs a descriptor that was seen opened."""


def note_unseen(process: Tracee, how: UnseenWay) -> None:
    if how not in process.unseen_ways:
        process.unseen_ways.add(how)
        writing = UnseenWriting(time.time_ns(), process.pid, how, process.program.path if process.program else "")
        for watch in process.watches:
            watch.unseen(process, writing)


def tell(process: Tracee, method: str, *arguments: object) -> int | None:
    """Call a method of the observers of each run that a process belongs to, until one answers."""
    for watch in process.watches:
        if (answer := watch.tell(method, process, *arguments)) is not None:
            return answer
    return None


def _connect(thread: Thread, arguments: Arguments) -> None:
    address = socket_address(thread, arguments)
    family, port = int.from_bytes(address[:2], "little"), int.from_bytes(address[2:4], "big")
    at_ns, pid = time.time_ns(), thread.process.pid
    if family == AF_INET and len(address) >= 8:
        connect = TracedConnect(at_ns, pid, "inet", inet_ntop(AF_INET, address[4:8]), port)
    elif family == AF_INET6 and len(address) >= 24:
        connect = TracedConnect(at_ns, pid, "inet", inet_ntop(AF_INET6, address[8:24]), port)
    elif family == AF_UNIX and address[2:3] == b"\0":
        connect = TracedConnect(at_ns, pid, "unix", "@" + os.fsdecode(address[3:].rstrip(b"\0")))
    elif family == AF_UNIX:
        found = paths.resolve(thread, kernel.AT_FDCWD, address[2:].partition(b"\0")[0], True)
        if not found or not found[1]:
            return
        connect = TracedConnect(at_ns, pid, "unix", os.fsdecode(found[0]))
    else:
        return
    for watch in thread.process.watches:
        watch.record.add(connect)
    if connect.port == NAME_SERVER_PORT:
        thread.lookup = NameLookup(kernel.as_int(arguments[0]))
    tell(thread.process, "before_connect", connect, kernel.as_int(arguments[0]))


def _exec(thread: Thread, start: int, path: int, argv: int, flags: int) -> int | None:
    thread.starting = None
    found = at(thread, start, path, flags)
    if not found or not found[1] or not S_ISREG(found[1].st_mode):
        return None
    program = TracedProgram(os.fsdecode(found[0]), list(map(os.fsdecode, thread.texts(argv))), _cwd(thread))
    thread.starting = program
    if _loses_privileges(thread, found[0], found[1]):
        tell(thread.process, "untraceable", "privileges", program)
    return tell(thread.process, "before_exec", program)


def started_program(thread: Thread) -> TracedProgram:
    """Describe the program that a thread has just started, if its exec could not be read."""
    path, argv = b"", []
    with suppress(OSError), open(thread.folder + b"cmdline", "rb") as file:
        argv = file.read().split(b"\0")[:-1]
        path = os.readlink(thread.folder + b"exe")
    return TracedProgram(os.fsdecode(path), list(map(os.fsdecode, argv)), _cwd(thread))


def _cwd(thread: Thread) -> str:
    with suppress(BadAddress, Unreadable):
        if found := paths.of_descriptor(thread, kernel.AT_FDCWD):
            return os.fsdecode(found[0])
    return ""


def _loses_privileges(thread: Thread, path: bytes, file: os.stat_result) -> bool:
    sets_user, sets_group = file.st_mode & S_ISUID, file.st_mode & (S_ISGID | S_IXGRP) == S_ISGID | S_IXGRP
    try:
        has_capabilities = "security.capability" in os.listxattr(path)
        if thread.process.is_confined or not (sets_user or sets_group or has_capabilities):
            return False
        status = kernel.status_of(thread.tid)
    except OSError:
        return False
    user, group = int(status["Uid"].split()[1]), int(status["Gid"].split()[1])
    would_gain = has_capabilities or (sets_user and file.st_uid != user) or (sets_group and file.st_gid != group)
    return bool(would_gain) and user != 0 and status["NoNewPrivs"] == "1"


def _tries_to_trace(thread: Thread, arguments: Arguments) -> None:
    if program := thread.process.program:
        tell(thread.process, "untraceable", "ptrace", program)


def _ptrace(thread: Thread, arguments: Arguments) -> None:
    if arguments[0] != kernel.TRACEME and paths.has_our_view(thread):
        try:
            if int(kernel.status_of(kernel.as_int(arguments[1]))["TracerPid"]) != os.getpid():
                return
        except OSError:
            return
    _tries_to_trace(thread, arguments)


def _prctl(thread: Thread, arguments: Arguments) -> None:
    if kernel.as_int(arguments[0]) == kernel.PR_SET_SECCOMP:
        _confine(thread, arguments)
    else:  # It may be about to forbid looking. What has been learned by then serves for its absolute paths.
        thread.process.open_memory(thread.tid)
        paths.has_our_view(thread)


def _confine(thread: Thread, arguments: Arguments) -> None:
    thread.process.is_confined = True


def _set_up_ring(thread: Thread, arguments: Arguments) -> None:
    try:
        is_unseen = struct.unpack("I", thread.read(arguments[1] + 8, 4).ljust(4, b"\0"))[0] & _KERNEL_POLLS
    except Unreadable:
        is_unseen = True
    if is_unseen:
        note_unseen(thread.process, "io_uring")


def _enter_ring(thread: Thread, arguments: Arguments) -> None:
    """Note a ring only once it is given a path to change. Node has one in every process, just to poll."""
    if "io_uring" in thread.process.unseen_ways:
        return
    described = b""
    if not arguments[3] & _RING_IS_REGISTERED:
        with suppress(OSError), open(thread.folder + b"fdinfo/%d" % kernel.as_int(arguments[0]), "rb", 0) as file:
            described = file.readall()
    operations = re.findall(rb"opcode:(\w+)", described)
    is_empty = b"\nSQEs:\t0\n" in described
    if not (operations or is_empty) or not _RING_CHANGES.isdisjoint(operations):
        note_unseen(thread.process, "io_uring")


_HANDLERS: dict[str, Callable[[Thread, Arguments], int | None]] = {
    "connect": _connect,
    "execve": lambda thread, given: _exec(thread, kernel.AT_FDCWD, given[0], given[1], 0),
    "execveat": lambda thread, given: _exec(thread, given[0], given[1], given[2], given[4]),
    "exit_group": lambda thread, given: tell(thread.process, "before_exit"),
    "ptrace": _ptrace,
    "clone": _tries_to_trace,  # It asks for a child that is not traced, as a leak checker does to trace its parent.
    "prctl": _prctl,
    "seccomp": _confine,
    "landlock_restrict_self": _confine,
    "io_uring_setup": _set_up_ring,
    "io_uring_enter": _enter_ring,
    "open_by_handle_at": lambda thread, given: note_unseen(thread.process, "file_handle"),
}
HANDLERS = {kernel.CALLS[name]: handler for name, handler in _HANDLERS.items()}
"""By the call's number. Each may return an errno for the call to fail with."""
CHANGE_VIEW = {kernel.CALLS[name] for name in ("unshare", "setns", "chroot", "pivot_root")}
