"""Timing, and a row of the table."""

import os
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar


@dataclass
class Figure:
    HEADER: ClassVar[str] = "| what | takeback | baseline | ratio | target | |\n| --- | --- | --- | --- | --- | --- |"

    what: str
    ours: float
    baseline: float
    target: float | None
    unit: str = "s"
    """Of a rate, "/s", more is better, so its target is the least."""

    def show(self) -> None:
        ratio = self.ours / self.baseline
        verdict = "" if self.target is None else "met" if self._meets(ratio, self.target) else "**missed**"
        cells = (self._amount(self.ours), self._amount(self.baseline), f"{ratio:.2f}", self.target or "none", verdict)
        print(f"| {self.what} | {' | '.join(map(str, cells))} |", flush=True)

    def _meets(self, ratio: float, target: float) -> bool:
        return ratio >= target if self.unit == "/s" else ratio <= target

    def _amount(self, value: float) -> str:
        if self.unit == "/s":
            return f"{value:.3g} a second"
        if self.unit == "µs":
            return f"{value:.0f} µs"
        if not self.unit:
            return f"{value:g}"
        if self.unit == "s" and value < 0.05:
            return f"{value * 1000:.1f} ms"
        if self.unit == "s":
            return f"{value:.2f} s" if value >= 1 else f"{value * 1000:.0f} ms"
        if abs(value) < 1e6:
            return f"{value / 1e3:.0f} kB"
        return f"{value / 1e6:,.1f} MB"


def scaled(full: int, size: float, least: int = 1) -> int:
    return max(least, round(full * size))


def seconds(work: Callable[[], object]) -> float:
    """What earlier work left unwritten is flushed first, so that neither side pays for the other."""
    os.sync()
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def disk_used(folder: Path) -> int:
    return sum(path.lstat().st_blocks * 512 for path in folder.rglob("*"))
