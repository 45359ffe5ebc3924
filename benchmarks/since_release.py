"""What owners, ACLs, attributes, links and mounts cost a checkpoint, beside release 0.3.0, which kept none of them.

Each release runs in a process of its own, on the same tree, and they take turns to go first. CPU time is shown
too, since a busy machine disturbs it less.
"""

import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from measure import Figure, seconds
from snapshots import Takeback, copy_some, edit

RELEASE = "d8baf3c"
REPOSITORY = Path(__file__).resolve().parent.parent


class Side:
    def __init__(self, checkout: Path, tree: Path, homes: Path) -> None:
        # With the checkout's own `snapshots`, which knows where that release's modules are.
        environment = {**os.environ, "PYTHONPATH": f"{checkout / 'src'}{os.pathsep}{checkout / 'benchmarks'}"}
        command = [sys.executable, "-P", __file__, str(tree), str(homes)]
        self.process = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def measure(self, step: str) -> tuple[float, float]:
        assert self.process.stdin and self.process.stdout
        print(step, file=self.process.stdin, flush=True)
        elapsed, cpu = map(float, self.process.stdout.readline().split())
        return elapsed, cpu


def run(scratch: Path, tree: Path) -> None:
    (release := scratch / "release").mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=REPOSITORY)
    subprocess.run(["tar", "x"], input=archive, cwd=release, check=True)
    for every in (1, 10):
        compare(release, tree, every, scratch / str(every))


def compare(release: Path, source: Path, every: int, scratch: Path) -> None:
    paths = copy_some(source, every, tree := scratch / "tree")
    sources, chance = sorted(path for path in paths if path.suffix == ".py"), random.Random(1)
    now, then = Side(REPOSITORY, tree, scratch / "now"), Side(release, tree, scratch / "then")

    def figure(what: str, step: str, trials: int, edits: int = 0, new: int = 0) -> None:
        times: dict[Side, list[tuple[float, float]]] = {now: [], then: []}
        for trial in range(trials):
            added = [path.with_suffix(f".{trial}.new") for path in chance.sample(sources, new)]
            edit(chance.sample(sources, edits) + added)
            for side in (now, then) if trial % 2 else (then, now):
                times[side].append(side.measure(step))
        for index, clock in enumerate(("", ", CPU time")):
            ours, theirs = (median(each[index] for each in times[side]) for side in (now, then))
            Figure(f"{what} beside 0.3.0{clock}, {len(paths):,} files", ours, theirs, 1.1).show()

    with now.process, then.process:
        figure("first checkpoint", "first", 6)
        now.measure("begin"), then.measure("begin")
        figure("checkpoint after ten edits", "checkpoint", 20, 10)
        figure("checkpoint after 1,000 edits", "checkpoint", 6, 1000)
        figure("checkpoint after 1,000 new files", "checkpoint", 6, new=1000)
    shutil.rmtree(scratch)


def serve(tree: Path, homes: Path) -> None:
    for number, line in enumerate(sys.stdin):
        if (step := line.strip()) == "first":
            shutil.rmtree(homes, ignore_errors=True)
            ours = Takeback(tree, homes / str(number))
        os.sync()
        started = time.process_time()
        print(seconds(getattr(ours, step)), time.process_time() - started, flush=True)


if __name__ == "__main__":
    serve(*map(Path, sys.argv[1:]))
