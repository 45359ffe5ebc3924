"""Identify a process, so that it is told apart from a later one with the same pid."""

import os
import sys
from functools import cache
from pathlib import Path


def identify(pid: int) -> str | None:
    """Return `PID:START`, or None when there is no such live process."""
    started = _started(pid)
    return f"{pid}:{started}" if started else None


def own_id() -> str:
    return _own_id(os.getpid())


@cache
def _own_id(pid: int) -> str:
    return f"{pid}:{_started(pid)}"


def pid_of(process: str) -> int:
    return int(process.partition(":")[0])


def is_alive(process: str | None) -> bool:
    return process is not None and identify(pid_of(process)) == process


def _started(pid: int) -> str | None:
    if sys.platform == "linux":
        # Ticks since boot, because a start time by the clock moves when the clock is set.
        try:
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        except OSError:
            return None
        return None if not fields or fields[0] in (b"Z", b"X") else f"{int(fields[19])}@{_boot()}"
    import psutil

    from takeback.store.system.psutil_internals import start_time

    try:
        process = psutil.Process(pid)
        started = start_time(process)
        return None if process.status() == psutil.STATUS_ZOMBIE else str(started)
    except psutil.Error:
        return None


@cache
def _boot() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
    except OSError:
        return ""
