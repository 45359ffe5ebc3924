"""Tests that give files away or mount things. Each runs as root, and nobody else sees its mounts."""

import ctypes
import functools
import os
import struct
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

OTHER, OTHERS = 4321, 4322
"""A user, and a group that no process here is in."""
ACL, DEFAULT_ACL, CAPABILITIES = "system.posix_acl_access", "system.posix_acl_default", "security.capability"
MAY_BIND_LOW_PORTS = struct.pack("<5I", 0x02000001, 1 << 10, 0, 0, 0)

_NEW_MOUNT_NAMESPACE, _ALL_PRIVATE = 0x20000, 0x4000 | 0x40000
_WAYS = (
    ["unshare", "--map-auto", "--map-root-user"],
    ["sudo", "--non-interactive", "--preserve-env"],
    ["unshare", "--map-root-user"],  # Enough to mount, but there is no second user.
)
_libc = ctypes.CDLL(None, use_errno=True)


def acl(owner=6, group=0, mask=6, other=0, reader=OTHER):
    """As the kernel keeps it, with one more user who may read."""
    nobody = 2**32 - 1
    entries = [(1, owner, nobody), (2, 4, reader), (4, group, nobody), (16, mask, nobody), (32, other, nobody)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)


def as_root(test):
    """For root, in a thread with mounts of its own. Anybody else runs pytest again as root, for this one test."""

    def isolated(arguments):
        with _capabilities(lambda permitted: permitted):
            assert _libc.unshare(_NEW_MOUNT_NAMESPACE) == 0, "This test needs the right to mount."
            assert _libc.mount(None, b"/", None, ctypes.c_ulong(_ALL_PRIVATE), None) == 0
            test(**arguments)

    @functools.wraps(test)
    def run(**arguments):
        if os.geteuid():
            return _again_as_root(os.environ["PYTEST_CURRENT_TEST"].rpartition(" ")[0])
        with ThreadPoolExecutor(1) as pool:
            pool.submit(isolated, arguments).result()

    return run


def _again_as_root(test):
    for way in _WAYS:
        with suppress(FileNotFoundError):
            if subprocess.run([*way, "true"], capture_output=True).returncode == 0:
                folder = tempfile.mkdtemp()  # Only root can remove what the test leaves there.
                then_clear = [*way, "sh", "-c", '"$@"; status=$?; rm -rf "$0"; exit $status', folder]
                pytest = [sys.executable, "-B", "-m", "pytest", "-p", "no:cacheprovider", f"--basetemp={folder}/t"]
                done = subprocess.run([*then_clear, *pytest, test], capture_output=True, text=True)
                assert done.returncode == 0, f"Run with {way}; it may need newuidmap or sudo:\n{done.stdout}"
                return
    raise AssertionError("This test needs root: run it as root, or with newuidmap, or with sudo.")


def as_ordinary_user():
    """Within `as_root`: this thread, and those that it starts, can do no more than any user. Programs still can."""
    return _capabilities(lambda permitted: 0)


@contextmanager
def _capabilities(choose):
    header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert _libc.capget(header, sets) == 0
    earlier = sets[0], sets[3]
    sets[0], sets[3] = choose(sets[1]), choose(sets[4])
    assert _libc.capset(header, sets) == 0
    try:
        yield
    finally:
        sets[0], sets[3] = earlier
        assert _libc.capset(header, sets) == 0
