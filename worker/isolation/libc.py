"""Calls to Linux that Python's own library does not have."""

import ctypes
import os

PR_SET_PDEATHSIG = 1
PR_SET_NO_NEW_PRIVS = 38

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *numbers: int) -> int:
    """Call a function that takes only numbers and addresses. A failure raises `OSError`."""
    result: int = getattr(_libc, function)(*map(ctypes.c_long, numbers))
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)
