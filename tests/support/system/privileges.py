"""Making permission bits bind root too, so that the same tests run for every user."""

import ctypes
import errno
import os
import struct
import sys
from contextlib import contextmanager

_OVERRIDES = (1, 2)  # CAP_DAC_OVERRIDE and CAP_DAC_READ_SEARCH
_CAPABILITY_VERSION_3 = 0x20080522
_PR_SET_SECCOMP, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 22, 24, 38
_IS_PRIVILEGED = os.geteuid() == 0 and sys.platform == "linux"
_libc = ctypes.CDLL(None, use_errno=True)


@contextmanager
def ordinary_permissions():
    """For this thread, and the threads that it starts."""
    if not _IS_PRIVILEGED:
        yield
        return
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()
    assert _libc.capget(header, sets) == 0
    effective = sets[0]
    sets[0] &= ~sum(1 << bit for bit in _OVERRIDES)
    assert _libc.capset(header, sets) == 0
    try:
        yield
    finally:
        sets[0] = effective
        assert _libc.capset(header, sets) == 0


def drop_overrides():
    """A `preexec_fn`: for the program that is about to start, and all its descendants."""
    if _IS_PRIVILEGED:
        for bit in _OVERRIDES:
            assert _libc.prctl(_PR_CAPBSET_DROP, bit, 0, 0, 0) == 0


def drop_all():
    """For this process, and all its descendants. To the kernel's checks on tracing, root is then any other user."""
    if _IS_PRIVILEGED:
        for bit in range(64):
            _libc.prctl(_PR_CAPBSET_DROP, bit, 0, 0, 0)
        assert _libc.capset((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()) == 0


def forbidding(*calls):
    """A `preexec_fn`: "unshare" and "seccomp" fail for the program and its descendants, as some systems have it."""
    numbers = {"x86_64": {"unshare": 272, "seccomp": 317}, "aarch64": {"unshare": 97, "seccomp": 277}}
    load, jump_if_equal, give, refuse, allow = 0x20, 0x15, 0x06, 0x00050000 | errno.EPERM, 0x7FFF0000
    steps = [(load, 0, 0, 0)]
    for call in calls:
        steps += [(jump_if_equal, 0, 1, numbers[os.uname().machine][call]), (give, 0, 0, refuse)]
    steps.append((give, 0, 0, allow))

    def forbid():
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
        program = struct.pack("HP", len(steps), ctypes.addressof(code))
        assert _libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
        assert _libc.prctl(_PR_SET_SECCOMP, 2, program, 0, 0) == 0

    return forbid
