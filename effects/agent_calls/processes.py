"""Quick looks at the processes under one, to tell whether any could have changed a file."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from takeback.store.system.process_id import is_alive, pid_of


def children_of(pid: int) -> list[int]:
    try:
        lists = list(Path(f"/proc/{pid}/task").glob("*/children"))
    except OSError:  # It has ended just now.
        return []
    children: list[int] = []
    for each in lists:
        with suppress(OSError):
            children += map(int, each.read_bytes().split())
    if not lists:
        import psutil

        with suppress(psutil.Error):
            children = [child.pid for child in psutil.Process(pid).children()]
    return children


def with_descendants(pid: int, children: Callable[[int], Iterable[int]] = children_of) -> list[int]:
    return [pid, *(each for child in children(pid) for each in with_descendants(child, children))]


def footprint_of(processes: list[str]) -> float:
    """It changes when any of them, or of their descendants, writes. For one that never has, when it runs at all."""
    import psutil

    total = 0.0
    for pid in (each for process in processes if is_alive(process) for each in with_descendants(pid_of(process))):
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            writes = process.io_counters().write_count if hasattr(process, "io_counters") else 0
            total += pid + (writes or sum(process.num_ctx_switches()) + sum(process.cpu_times()))
    return total
