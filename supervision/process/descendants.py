"""A quick look at the processes under this one, for each tool call. `process_tree` is the thorough one."""

import os
from contextlib import suppress

import psutil

from takeback.effects.agent_calls.processes import with_descendants


class Family:
    def __init__(self) -> None:
        self._strangers: set[int] = set()
        """They can never become descendants, so each is looked at once."""
        self._parents: dict[int, int] = {}

    def look(self) -> None:
        """The other methods answer for this moment."""
        pids, parents = set(psutil.pids()), {}
        for pid in pids - self._strangers:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                with process.oneshot():
                    if process.status() != psutil.STATUS_ZOMBIE:
                        parents[pid] = process.ppid()
        self._parents = parents
        ours = self.descendants(os.getpid())
        # One whose parent has just vanished may yet turn out to be ours.
        self._strangers = (self._strangers & pids) | {
            pid for pid in parents.keys() - ours if parents[pid] in (0, 1) or parents[pid] in self._strangers
        }

    def children(self, pid: int) -> set[int]:
        return {child for child, parent in self._parents.items() if parent == pid != child}

    def descendants(self, pid: int) -> set[int]:
        return set(with_descendants(pid, self.children)[1:])

    def lineage(self, pid: int) -> set[int]:
        found = set()
        while pid in self._parents and pid not in found:
            found.add(pid)
            pid = self._parents[pid]
        return found

    def footprint(self, pids: set[int]) -> list[object]:
        """It stays the same only while none of these processes, or of their descendants, runs at all.

        That is stricter than `footprint_of`, which lets a process run that writes nothing.
        """
        marks: list[object] = []
        for pid in sorted(pids.union(*map(self.descendants, pids))):
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                marks += [pid, process.num_ctx_switches(), process.cpu_times()]
                marks += [process.io_counters()] if hasattr(process, "io_counters") else []
        return marks
