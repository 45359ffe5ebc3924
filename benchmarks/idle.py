"""A worker's memory with 10,000 open runs that have nothing to do, beside its memory with 100."""

import asyncio
import shutil
import uuid
from dataclasses import replace
from pathlib import Path

import psutil
from apart import apart
from load_sides import PATIENCE, BareSteps, PluginSteps, for_each
from measure import Figure, scaled
from startup import TAKEBACK, Project, project_with_server
from temporalio.client import Client, WorkflowHandle

from takeback.contract.policy.settings import Policy
from takeback.control.client.local import LocalOperator
from takeback.store.home import Home
from takeback.store.runs.stored_run import StoredRun, runs_around
from takeback.worker.embedded.services import Services

FEW, SOME, MANY = 100, 500, 10_000
NO_MORE = 1.1
"""An allocator does not give back all that it has had."""


async def until_idle(handle: WorkflowHandle) -> None:
    async for event in handle.fetch_history_events(wait_new_event=True):
        if event.HasField("timer_started_event_attributes"):  # The undo window's.
            return


def leave_runs_open(project: Project, count: int) -> None:
    """Copies of the project's newest run, whose command has ended. The worker reads each log, and sets its timer."""
    home = Home(project.home)
    model = next(runs_around(home, str(project.path)))

    async def open_all() -> None:
        client = await Client.connect(project.services["address"])
        operator = LocalOperator(client, Services(home, {}, print))

        async def open_one(number: int) -> None:
            run = StoredRun.create(home, replace(model.spec, run_id=uuid.uuid4().hex))
            shutil.copy(model.log.path, run.log.path)
            await operator.start(run, Policy().recovery)
            if (count - 1 - number) % 10 == 0:  # To wait for each would be a third more work for the server.
                await asyncio.wait_for(until_idle(client.get_workflow_handle(run.spec.run_id)), PATIENCE)

        await for_each(count, open_one, at_once=3)

    asyncio.run(open_all())


def settled_memory(process: psutil.Process) -> int:
    for _ in range(PATIENCE):
        if process.cpu_percent(interval=1) <= 2:
            break
    return process.memory_info().rss


def own_worker(scratch: Path, many: int) -> None:
    with project_with_server(scratch) as project:
        project.call(TAKEBACK, "run", "--", "touch", "made")
        worker, memory = psutil.Process(project.services["pids"]["worker"]), []
        for more in (FEW - 1, SOME - FEW, many - SOME):
            leave_runs_open(project, more)
            memory.append(settled_memory(worker))
    Figure(f"takeback's worker with {many:,} idle runs, beside {FEW}", memory[2], memory[0], NO_MORE, "bytes").show()
    Figure(f"the same beside {SOME}, which fill its cache", memory[2], memory[1], NO_MORE, "bytes").show()


def users_worker(scratch: Path, many: int) -> None:
    """Half of its runs wait in their own code. The others have ended, and somebody has started their keepers."""
    with project_with_server(scratch) as project:
        address, memory = project.services["address"], []
        with apart(PluginSteps, address, scratch, {"max_cached_workflows": FEW}) as side:
            for more in (FEW, many - FEW):
                side.open_keepers(more // 2)
                side.open_waiting_runs(more // 2)
                memory.append(settled_memory(side.process))
        what = f"a plugin's worker with {many:,} idle runs, beside {FEW}, if it caches {FEW}"
        Figure(what, memory[1], memory[0], NO_MORE, "bytes").show()

        each = []
        for kind in (PluginSteps, BareSteps):
            with apart(kind, address, scratch) as side:
                side.open_waiting_runs(FEW)
                before = settled_memory(side.process)
                side.open_waiting_runs(SOME - FEW)
                each.append((settled_memory(side.process) - before) / (SOME - FEW))
        Figure("each further run that it caches, beside a bare workflow", *each, None, "bytes").show()


def run(scratch: Path, size: float) -> None:
    many = scaled(MANY, size, least=SOME + FEW)
    own_worker(scratch / "own", many)
    users_worker(scratch / "users", many)
