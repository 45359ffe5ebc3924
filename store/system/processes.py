"""Find the processes that run under another, and tell whether they have been active.

`psutil` is imported where it is used, because hooks and supervisors start faster without it.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from takeback.store.system.process_id import is_alive, pid_of

if TYPE_CHECKING:
    import psutil


def children_of(pid: int) -> list[int]:
    """List a process's children as they are now. On Linux this reads no other process, unlike a `ProcessTable`."""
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


def with_descendants(pids: Iterable[int], children: Callable[[int], Iterable[int]] = children_of) -> list[int]:
    """List these processes and all under them, each once. `children` may leave a process out, with all under it."""
    found = list(dict.fromkeys(pids))
    seen = set(found)
    for pid in found:
        new = [child for child in children(pid) if child not in seen]
        seen.update(new)
        found += new
    return found


class ProcessTable:
    """The machine's live processes and their parents, as they were at the last `refresh`."""

    def __init__(self, only_own: bool = False) -> None:
        """Make an empty table. With `only_own`, it forgets the processes that can never descend from this one."""
        self.processes: dict[int, psutil.Process] = {}
        self._parents: dict[int, int] = {}
        self._children: dict[int, set[int]] = {}
        self._only_own = only_own
        self._unrelated: set[int] = set()

    def refresh(self) -> None:
        import psutil

        pids = set(psutil.pids())
        self.processes = {}
        self._parents = {}
        self._children = {}
        for pid in pids - self._unrelated:
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                with process.oneshot():
                    if process.status() != psutil.STATUS_ZOMBIE:
                        self._add(process, process.ppid())
        if self._only_own:
            self._note_unrelated(pids)

    def children(self, pid: int) -> set[int]:
        return self._children.get(pid, set()) - {pid}

    def descendants(self, pid: int) -> set[int]:
        return set(with_descendants([pid], self.children)[1:])

    def with_ancestors(self, pid: int) -> set[int]:
        found = set()
        while pid in self._parents and pid not in found:
            found.add(pid)
            pid = self._parents[pid]
        return found

    def _add(self, process: "psutil.Process", parent: int) -> None:
        self.processes[process.pid] = process
        self._parents[process.pid] = parent
        self._children.setdefault(parent, set()).add(process.pid)

    def _note_unrelated(self, pids: set[int]) -> None:
        """Note the processes that need not be read again. One whose parent has just vanished may yet prove ours."""
        others = self._parents.keys() - self.descendants(os.getpid())
        unrelated_parents = {0, 1, *self._unrelated}
        self._unrelated = (self._unrelated & pids) | {pid for pid in others if self._parents[pid] in unrelated_parents}


def write_fingerprint(processes: list[str]) -> float:
    """Return a number that changes when any of these processes, or of their descendants, writes.

    For one that has never written, it changes when that runs at all.
    """
    import psutil

    total = 0.0
    for pid in with_descendants(map(pid_of, filter(is_alive, processes))):
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            writes = process.io_counters().write_count if hasattr(process, "io_counters") else 0
            total += pid + (writes or sum(process.num_ctx_switches()) + sum(process.cpu_times()))
    return total


def run_fingerprint(table: ProcessTable, pids: Iterable[int]) -> list[object]:
    """Return a value that changes when any of these processes, or of their descendants, runs at all."""
    import psutil

    counters: list[object] = []
    for pid in sorted(with_descendants(pids, table.children)):
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            counters += [pid, process.num_ctx_switches(), process.cpu_times()]
            counters += [process.io_counters()] if hasattr(process, "io_counters") else []
    return counters
