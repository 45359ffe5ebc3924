"""Throughput and the latency of a signal with many runs at once, beside bare workflows of the same shape."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import psutil
from apart import Apart, apart
from load_activities import TAKEOVER, UNDO
from load_sides import BareLog, Side, StoreLog
from measure import Figure, scaled
from startup import project_with_server

from takeback.contract import names
from takeback.contract.text import count

RUNS, TURNS, STEPS_IN_A_TURN, SIGNALS = 200, 4, 2, 10
THROUGHPUT, LATENCY = 0.9, 1.5
THROUGHPUT_BY_LENGTH = {1: 0.8, 20: THROUGHPUT, 100: THROUGHPUT}

Order = tuple[str, str]
"""A signal, and the activity whose end is its effect."""


class Tally:
    def __init__(self, side: Apart, server: psutil.Process) -> None:
        self.side, self._server = side, server
        self.seconds = {"start": 0.0, "step": 0.0, "end": 0.0}
        self.cpu = dict(self.seconds)
        self.latencies: list[list[list[float]]] = []

    def take(self, phase: str, *arguments: int) -> None:
        before = self._cpu_so_far()
        self.seconds[phase] += getattr(self.side, phase)(*arguments)
        self.cpu[phase] += self._cpu_so_far() - before

    def _cpu_so_far(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in (self.side.process, self._server))


def in_turns(tallies: list[Tally], turns: int, work: Callable[[Tally], object]) -> None:
    """A, B, B, A: neither side always has the fuller database."""
    for _ in range(turns):
        for tally in tallies:
            work(tally)
        tallies.reverse()


def compare(
    what: str, kinds: tuple[type[Side], ...], orders: dict[str, tuple[Order, float | None]], scratch: Path, size: float
) -> None:
    """`kinds` are takeback's side, the baseline, and perhaps a floor."""
    runs, signals = scaled(RUNS, size), scaled(SIGNALS, size, least=3)
    sent = [order for order, _ in orders.values()]

    def time_signals(each: Tally) -> None:
        if each in sides[:2]:
            each.latencies.append(each.side.latencies(signals, *sent))

    with ExitStack() as stack:
        services = stack.enter_context(project_with_server(scratch)).services
        address, server = services["address"], psutil.Process(services["pids"]["server"])
        sides = [Tally(stack.enter_context(apart(kind, address, scratch / kind.__name__)), server) for kind in kinds]
        turn = list(sides)
        in_turns(turn, 1, lambda each: (each.side.start(5), each.side.step(10), each.side.end()))
        for _ in range(2):
            in_turns(turn, 1, lambda each: each.take("start", runs))
            in_turns(turn, TURNS // 2, lambda each: each.take("step", runs * STEPS_IN_A_TURN))
            in_turns(turn, 1, time_signals)
            in_turns(turn, 1, lambda each: each.take("end"))
            turn.reverse()
    show_throughput(what, sides[:2], runs)
    if len(sides) > 2:
        show_throughput(f"{what}'s floor", [sides[2], sides[1]], runs)
    for index, (name, (_, target)) in enumerate(orders.items()):
        times = (median(time for batch in each.latencies for time in batch[index]) for each in sides[:2])
        Figure(f"{what}: {name}, under that load", *times, target).show()


def show_throughput(what: str, sides: list[Tally], runs: int) -> None:
    steps = runs * STEPS_IN_A_TURN * TURNS
    a_step = [each.seconds["step"] / steps for each in sides]
    the_rest = [(each.seconds["start"] + each.seconds["end"]) / (2 * runs) for each in sides]
    Figure(f"{what}: steps, {runs} runs at once", *(1 / each for each in a_step), THROUGHPUT, "/s").show()
    for length, target in THROUGHPUT_BY_LENGTH.items():
        rates = (1 / (rest + (length - 1) * step) for rest, step in zip(the_rest, a_step, strict=True))
        Figure(f"{what}: whole runs of {count(length, 'step')}", *rates, target, "/s").show()
    cpu = [each.cpu for each in sides]
    Figure(f"{what}: CPU for a step, with the server's", *(each["step"] / steps for each in cpu), None).show()
    ends = ((each["start"] + each["end"]) / (2 * runs) for each in cpu)
    Figure(f"{what}: CPU for a run's start and end, with the server's", *ends, None).show()


def run(scratch: Path, size: float) -> None:
    orders = {
        "from `recovery.takeover` to the closed gate": ((TAKEOVER, names.HOLD_ACTIVITY), LATENCY),
        "from `recovery.undo` to the restored file": ((UNDO, names.REVERT_ACTIVITY), LATENCY),
    }
    compare("store", (StoreLog, BareLog), orders, scratch / "store", size)
