"""The kernel's interface for tracing, and the numbers of the calls that the tracer stops, on x86-64 and arm64."""

import ctypes
import os
import struct

IS_ARM = os.uname().machine == "aarch64"
IS_SUPPORTED = os.uname().sysname == "Linux" and (IS_ARM or os.uname().machine == "x86_64")
IS_SUPPORTED &= struct.calcsize("P") == 8
ARCHITECTURE = 0xC00000B7 if IS_ARM else 0xC000003E

_NUMBERS: dict[str, tuple[int, int | None]] = {
    "open": (2, None),
    "creat": (85, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "open_by_handle_at": (304, 265),
    "truncate": (76, 45),
    "ftruncate": (77, 46),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "rmdir": (84, None),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "link": (86, None),
    "linkat": (265, 37),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "fchown": (93, 55),
    "lchown": (94, None),
    "fchownat": (260, 54),
    "utime": (132, None),
    "utimes": (235, None),
    "futimesat": (261, None),
    "utimensat": (280, 88),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "setxattrat": (463, 463),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "fremovexattr": (199, 16),
    "removexattrat": (466, 466),
    "bind": (49, 200),
    "connect": (42, 203),
    "execve": (59, 221),
    "execveat": (322, 281),
    "exit_group": (231, 94),
    "clone": (56, 220),
    "ptrace": (101, 117),
    "prctl": (157, 167),
    "io_uring_setup": (425, 425),
    "io_uring_enter": (426, 426),
    "unshare": (272, 97),
    "setns": (308, 268),
    "chroot": (161, 51),
    "pivot_root": (155, 41),
    "seccomp": (317, 277),
    "landlock_restrict_self": (446, 446),
}
CALLS = {name: number for name, both in _NUMBERS.items() if (number := both[IS_ARM]) is not None}

AT_FDCWD = -100
PR_SET_DUMPABLE = 4
PR_SET_SECCOMP = 22
ALL_THREADS = 0x40000000

TRACEME, ATTACH, SEIZE = 0, 16, 0x4206
CONTINUE, UNTIL_CALL_ENDS, INTERRUPT, LISTEN, GET_CALL = 7, 24, 0x4207, 0x4208, 0x420E
FORKED, VFORKED, CLONED, EXECUTED, FILTERED, STOPPED = 1, 2, 3, 4, 7, 128
"""The events that a stop reports."""
AT_CALL = 0x85
"""In place of a signal, for the stops that `UNTIL_CALL_ENDS` brings."""
CALL_SIZE = 88
FILTERED_CALL = struct.Struct("=4xI16x7qI")
"""Its architecture, number, six arguments, and the filter's mark."""
ENDED_CALL = struct.Struct("=B23xq")
"""Whether it is at its start (1) or its end (2), and its number or its result."""

_POKE_USER, _GET_EVENT, _GET_REGISTERS, _SET_REGISTERS = 6, 0x4201, 0x4204, 0x4205
_GENERAL_REGISTERS, _ARM_CALL_NUMBER = 1, 0x404
_X86_RESULT, _X86_CALL_NUMBER = 80, 120
_PIDFD_OPEN, _PIDFD_GETFD = 434, 438
_KILL_WITH_TRACER = 1 << 20
_OPTIONS = 1 | _KILL_WITH_TRACER | sum(1 << event for event in (FORKED, VFORKED, CLONED, EXECUTED, FILTERED))

libc = ctypes.CDLL(None, use_errno=True)
ptrace = ctypes.PyDLL(None).ptrace
"""For the hot path: it keeps the interpreter's lock, and no errno. It fails only for a thread that was killed."""


def checked(result: int) -> int:
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def seize(pid: int) -> None:
    """Trace a process and all that it starts.

    They are killed if the tracer is, since each call that the filter stops would fail from then on.
    """
    checked(libc.ptrace(SEIZE, pid, None, ctypes.c_long(_OPTIONS)))


def borrow_descriptor(pid: int, fd: int) -> int:
    """Get a descriptor to write where a process does. It shares the place in the file, unless the kernel is old."""
    try:
        process = checked(libc.syscall(_PIDFD_OPEN, pid, 0))
        try:
            return checked(libc.syscall(_PIDFD_GETFD, process, fd, 0))
        finally:
            os.close(process)
    except OSError:
        return os.open(f"/proc/{pid}/fd/{fd}", os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY)


def event_message(tid: int) -> int:
    message = ctypes.c_ulong()
    ptrace(_GET_EVENT, tid, None, ctypes.byref(message))
    return message.value


def registers(tid: int) -> "ctypes.Array[ctypes.c_long]":
    values = (ctypes.c_long * (34 if IS_ARM else 27))()
    _transfer(_GET_REGISTERS, tid, _GENERAL_REGISTERS, values)
    return values


def set_result(tid: int, result: int) -> None:
    if IS_ARM:
        values = registers(tid)
        values[0] = result
        _transfer(_SET_REGISTERS, tid, _GENERAL_REGISTERS, values)
    else:
        ptrace(_POKE_USER, tid, ctypes.c_long(_X86_RESULT), ctypes.c_long(result))


def fail_call(tid: int, error: int) -> None:
    """Have the call at which a thread has stopped return an error, without being made."""
    if IS_ARM:
        _transfer(_SET_REGISTERS, tid, _ARM_CALL_NUMBER, (ctypes.c_int * 1)(-1))
    else:
        ptrace(_POKE_USER, tid, ctypes.c_long(_X86_CALL_NUMBER), ctypes.c_long(-1))
    set_result(tid, -error)


def _transfer(
    request: int, tid: int, which: int, values: "ctypes.Array[ctypes.c_long] | ctypes.Array[ctypes.c_int]"
) -> None:
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(values), ctypes.sizeof(values))
    ptrace(request, tid, ctypes.c_long(which), vector)


def as_int(argument: int) -> int:
    """Return an argument that is a C `int`. The upper half of its register may hold anything."""
    return ((argument & 0xFFFFFFFF) ^ 0x80000000) - 0x80000000


def status_of(tid: int | str) -> dict[str, str]:
    with open(f"/proc/{tid}/status", "rb") as file:
        pairs = (line.partition(":") for line in file.read().decode(errors="replace").split("\n"))
        return {name: value.strip() for name, _, value in pairs}
