"""Tell a hang from quiet work: no output, no file change and next to no CPU, all for as long as the policy says."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

IDLE_SHARE = 0.03
"""Of one core, over the whole time. An idle runtime's timers stay under it."""
BURST_SHARE = 0.25
"""Between two samples. A short job counts as work, however little it adds to the whole."""
_CLOCK_TICKS = 0.03
_LONGEST_STEP = 1.0


class AwakeClock:
    """Counts the seconds in which this process ran and kept reading it. A machine's sleep adds at most one."""

    def __init__(self) -> None:
        self._last_read = time.monotonic()
        self._seconds = 0.0

    def __call__(self) -> float:
        before = self._last_read
        self._last_read = time.monotonic()
        self._seconds += min(self._last_read - before, _LONGEST_STEP)
        return self._seconds


class _Sample(NamedTuple):
    awake: float
    wall_ns: int
    cpu: float


class HangDetector:
    def __init__(self, timeout: float, cpu_used: Callable[[], float], last_change_ns: Callable[[], int]) -> None:
        self._timeout = timeout
        self._cpu_used = cpu_used
        self._last_change_ns = last_change_ns
        self._every = min(max(timeout / 8, 0.2), 30)
        self._samples: deque[_Sample] = deque()
        self._next_sample = self._every
        self._changed_ns = 0

    def reset(self) -> None:
        self._samples.clear()

    def is_due(self, awake: float) -> bool:
        return awake >= self._next_sample

    def evidence(self, awake: float) -> str | None:
        """Take a sample. If it completes a hang, say what was seen."""
        self._next_sample = awake + self._every
        samples = self._samples
        now = _Sample(awake, time.time_ns(), self._cpu_used())
        if samples and now.cpu - samples[-1].cpu > BURST_SHARE * (awake - samples[-1].awake):
            self.reset()
        samples.append(now)
        while len(samples) > 1 and awake - samples[1].awake >= self._timeout:
            samples.popleft()
        first = samples[0]
        quiet = awake - first.awake
        cpu = max(0, now.cpu - first.cpu)
        was_busy = cpu > IDLE_SHARE * quiet + _CLOCK_TICKS or self._changed_ns >= first.wall_ns
        if quiet < self._timeout or was_busy:
            return None
        self._changed_ns = self._last_change_ns()
        if self._changed_ns >= first.wall_ns:
            return None
        return f"In {quiet:.0f} s: no output, no file change, and {cpu:.2f} s of CPU."


def last_change_ns(roots: Iterable[str], skipped: str) -> int:
    """Return when anything under the roots last changed.

    Ignored files count too, and so does a write that changes no byte. Times in the future are a clock's error.
    """
    newest = 0
    paths = list(roots)
    while paths:
        path = paths.pop()
        with suppress(OSError):
            changed = os.lstat(path).st_ctime_ns
            if newest < changed <= time.time_ns():
                newest = changed
            if path != skipped and os.path.isdir(path) and not os.path.islink(path):
                paths += [f"{path}/{name}" for name in os.listdir(path)]
    return newest
