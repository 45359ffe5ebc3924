"""Timing, and a row of the table."""

import os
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

    def show(self) -> None:
        ratio = self.ours / self.baseline
        verdict = "" if self.target is None else "met" if ratio <= self.target else "**missed**"
        cells = (self._amount(self.ours), self._amount(self.baseline), f"{ratio:.2f}", self.target or "none", verdict)
        print(f"| {self.what} | {' | '.join(map(str, cells))} |", flush=True)

    def _amount(self, value: float) -> str:
        if not self.unit:
            return f"{value:g}"
        if self.unit == "s" and value < 0.05:
            return f"{value * 1000:.1f} ms"
        if self.unit == "s":
            return f"{value:.2f} s" if value >= 1 else f"{value * 1000:.0f} ms"
        return f"{value / 1e6:,.1f} MB"


def seconds(work: Callable[[], object]) -> float:
    """What earlier work left unwritten is flushed first, so that neither side pays for the other."""
    os.sync()
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def disk_used(folder: Path) -> int:
    return sum(path.lstat().st_blocks * 512 for path in folder.rglob("*"))
