"""Making permission bits bind root too, so that the same tests run for every user."""

import ctypes
import os
import sys
from contextlib import contextmanager

_OVERRIDES = (1, 2)  # CAP_DAC_OVERRIDE and CAP_DAC_READ_SEARCH
_CAPABILITY_VERSION_3 = 0x20080522
_PR_CAPBSET_DROP = 24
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
