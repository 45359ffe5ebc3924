"""The seccomp filter, which has the kernel stop only the calls that the tracer needs to see."""

import ctypes
import os
import struct

from takeback.supervision.tracer import kernel

MARK = 0x7A6B
"""Tells this filter's stops from those of a program's own."""
WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
X32_CALLS = 0x40000000

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_CLONE_UNTRACED = 0x800000
_NO_NEW_PRIVILEGES = 38
_SET_FILTER = 1
_KEEP_SPECULATION = 4
"""Without it, kernels before 5.16 slow all the code of a filtered process down."""

_ONLY_IF = {
    "open": (1, _IF_ANY_BIT, [WRITING_FLAGS]),
    "openat": (2, _IF_ANY_BIT, [WRITING_FLAGS]),
    "open_by_handle_at": (2, _IF_ANY_BIT, [WRITING_FLAGS]),
    "clone": (0, _IF_ANY_BIT, [_CLONE_UNTRACED]),
    "ptrace": (0, _IF_EQUAL, [kernel.TRACEME, kernel.ATTACH, kernel.SEIZE]),
    "prctl": (0, _IF_EQUAL, [kernel.PR_SET_DUMPABLE, kernel.PR_SET_SECCOMP]),
    "io_uring_enter": (1, _IF_AT_LEAST, [1]),
}
"""The calls that are stopped only if an argument passes a test against one of some values."""


def install() -> None:
    """Filter this process and all that it starts, for good."""
    code = _program()
    buffer = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
    arguments = (*map(ctypes.c_long, (kernel.CALLS["seccomp"], _SET_FILTER, _KEEP_SPECULATION)), program)
    try:
        kernel.checked(kernel.libc.syscall(*arguments))
    except PermissionError:  # Only an administrator's processes may be filtered and still gain privileges.
        kernel.checked(kernel.libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_long, (1, 0, 0, 0))))
        kernel.checked(kernel.libc.syscall(*arguments))


def _program() -> bytes:
    allow, stop = (_RETURN, 0, 0, 0x7FFF0000), (_RETURN, 0, 0, 0x7FF00000 | MARK)
    steps = [(_LOAD, 0, 0, _ARCHITECTURE_AT), (_IF_EQUAL, 1, 0, kernel.ARCHITECTURE), stop]
    steps += [(_LOAD, 0, 0, _NUMBER_AT), (_IF_AT_LEAST, 0, 1, 2 * X32_CALLS), allow]
    steps += [(_IF_AT_LEAST, 0, 1, X32_CALLS), stop]
    for name, number in kernel.CALLS.items():
        verdict = [stop]
        if name in _ONLY_IF:
            argument, test, values = _ONLY_IF[name]
            tests = [(test, len(values) - index, 0, value) for index, value in enumerate(values)]
            verdict = [(_LOAD, 0, 0, _ARGUMENTS_AT + 8 * argument), *tests, allow, stop]
        steps += [(_IF_EQUAL, 0, len(verdict), number), *verdict]
    return b"".join(struct.pack("HBBI", *step) for step in [*steps, allow])
