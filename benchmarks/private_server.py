"""What keeping the embedded server private costs, beside release 0.3.0, whose server was open to everyone."""

import asyncio
import io
import json
import subprocess
import sys
import tarfile
from contextlib import ExitStack
from pathlib import Path
from statistics import mean, median

from measure import Figure, seconds
from plugin import turn
from plugin_workflows import Protected, book
from startup import TAKEBACK, Project
from temporalio.client import Client
from temporalio.worker import Worker

from takeback import RecoveryPlugin

RELEASE = "d8baf3c"
ROUNDS, STEPS = 21, 100
TARGET = 1.15


def run(scratch: Path) -> None:
    root = Path(__file__).parents[1]
    archive = subprocess.run(["git", "archive", RELEASE], cwd=root, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(scratch / "release", filter="tar")
    with ExitStack() as stack:
        sides = [_Side(scratch / "now", root, stack), _Side(scratch / "then", scratch / "release", stack)]
        checks = json.loads(sides[0].project.call(TAKEBACK, "doctor", "--json"))["checks"]
        print(next(check["detail"] for check in checks if check["name"] == "access"), file=sys.stderr)
        for what, measure in (("a plugin's step", _Side.step), ("`takeback status`", _Side.status)):
            rounds = [[measure(side) for side in sides] for _ in range(1 + ROUNDS)][1:]
            Figure(f"{what}, beside 0.3.0", *map(median, zip(*rounds, strict=True)), TARGET).show()


class _Side:
    """A home with its services, and a plugin's worker, all from one tree of source."""

    def __init__(self, scratch: Path, source: Path, stack: ExitStack) -> None:
        self.project = project = Project(scratch)
        project.env["PYTHONPATH"] = str(source / "src")
        project.env.pop("PYTHONDONTWRITEBYTECODE", None)
        stack.callback(project.call, TAKEBACK, "down")
        address = json.loads(project.call(TAKEBACK, "up", "--json"))["address"]
        project.call(TAKEBACK, "run", "--", "true")
        command, pipe = [sys.executable, __file__, address], subprocess.PIPE
        self._worker = stack.enter_context(
            subprocess.Popen(command, env=project.env, stdin=pipe, stdout=pipe, bufsize=0)
        )

    def step(self) -> float:
        assert self._worker.stdin and self._worker.stdout
        self._worker.stdin.write(b"\n")
        return float(self._worker.stdout.readline())

    def status(self) -> float:
        return seconds(lambda: self.project.call(TAKEBACK, "status"))


async def _time_a_workflow_for_each_line(address: str) -> None:
    client = await Client.connect(address, plugins=[RecoveryPlugin()])
    async with Worker(client, task_queue="Protected", workflows=[Protected], activities=[book]):
        while await asyncio.to_thread(sys.stdin.readline):
            times = (await turn(client, "Protected", STEPS, "finish")).times
            print(mean(times[1:-1]), flush=True)


if __name__ == "__main__":
    asyncio.run(_time_a_workflow_for_each_line(sys.argv[1]))
