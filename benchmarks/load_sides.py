"""The sides that `load` compares. Each is a worker, with the clients that keep it busy."""

import asyncio
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import bare_reader
import bare_workflows
import floor_workflows
import load_workflows
from floor_activities import Stepping, journal, settings
from load_activities import CLOSE, book, do_nothing, release_by_hand
from measure import peak_memory
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import ActivityInboundInterceptor, Interceptor, Worker, WorkflowInboundInterceptor

from takeback import Operator, RecoveryPlugin
from takeback.activities.finished_runs import recorded_journal
from takeback.contract import names
from takeback.contract.policy.settings import Policy
from takeback.control.client.local import LocalOperator
from takeback.control.runs import start as starting
from takeback.effects.tracking.workspace import Workspace
from takeback.store.home import Home
from takeback.store.runs.stored_run import StoredRun
from takeback.store.snapshots.capture import no_progress
from takeback.worker.embedded.services import Services
from takeback.worker.workers import MOST_ACTIVITIES, make_workers

PATIENCE = 180


async def until(condition: Callable[[], object]) -> None:
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.005)


async def for_each(count: int, work: Callable[[int], Awaitable[object]], at_once: int = 20) -> None:
    numbers = iter(range(count))

    async def take_the_next() -> None:
        for number in numbers:
            await work(number)

    await asyncio.gather(*(take_the_next() for _ in range(at_once)))


class Side(Interceptor, ABC):
    """Its runs take their steps from one allowance, and stand still when that is used up, for the other's turn."""

    def __init__(self, address: str, scratch: Path) -> None:
        self.address, self.scratch, self.queue = address, scratch, uuid.uuid4().hex
        self.runs: dict[str, asyncio.Task[None]] = {}
        self._allowance, self._standing, self._ending = 0.0, 0, False
        self._go, self._ended = asyncio.Event(), {}

    @abstractmethod
    def workers(self) -> list[Worker]: ...

    @abstractmethod
    async def live(self, id: str) -> None:
        """One run from its start to its end, which takes steps for as long as `may_step` says."""

    @abstractmethod
    async def open_quiet_run(self) -> str:
        """One that has taken a step and waits."""

    async def prepare(self, id: str) -> None:
        """What is done before Temporal hears of a run."""
        return None

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        self.client = await Client.connect(self.address)
        async with AsyncExitStack() as stack:
            for worker in self.workers():
                await stack.enter_async_context(worker)
            yield

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        side = self

        class Watch(ActivityInboundInterceptor):
            async def execute_activity(self, input: Any) -> Any:
                info = activity.info()
                result = await side.answer(info, await self.next.execute_activity(input))
                if waiter := side._ended.pop((info.workflow_id, info.activity_type), None):
                    waiter.set_result(None)
                return result

        return Watch(next)

    async def answer(self, info: activity.Info, result: object) -> object:
        return result

    async def cause(self, id: str, name: str, deed: Awaitable[object]) -> float:
        """The seconds from the deed until that activity of the run has done its work."""
        ended = self._ended[id, name] = asyncio.get_running_loop().create_future()
        began = time.perf_counter()
        await deed
        await asyncio.wait_for(ended, PATIENCE)
        return time.perf_counter() - began

    async def signal(self, id: str, signal: str, name: str) -> float:
        return await self.cause(id, name, self.client.get_workflow_handle(id).signal(signal))

    async def may_step(self) -> bool:
        while self._allowance <= 0 and not self._ending:
            self._standing += 1
            await self._go.wait()
        self._allowance -= 1
        return not self._ending

    def _allow(self, steps: float) -> None:
        self._allowance, self._standing = steps, 0
        self._go.set()
        self._go = asyncio.Event()

    async def _all_stand(self) -> None:
        await until(lambda: self._standing == len(self.runs) or any(run.done() for run in self.runs.values()))
        for run in self.runs.values():
            assert not run.done(), run.result()

    async def roll_back(self, id: str) -> None:
        operator = Operator(self.client, patience=PATIENCE)
        await operator.outcome(id, (await operator.request(id, "rollback"))["eventId"])
        status = await operator.status(id)
        assert status["state"] == "restored" and not status["openItems"], status

    async def peak_memory(self) -> int:
        return peak_memory()

    async def start(self, count: int) -> float:
        ids = [uuid.uuid4().hex for _ in range(count)]
        for id in ids:
            await self.prepare(id)
        began, self._ending = time.perf_counter(), False
        self._allow(0)
        self.runs = {id: asyncio.create_task(self.live(id)) for id in ids}
        await self._all_stand()
        return time.perf_counter() - began

    async def step(self, steps: int) -> float:
        began = time.perf_counter()
        self._allow(steps)
        await self._all_stand()
        return time.perf_counter() - began

    async def end(self) -> float:
        began, self._ending = time.perf_counter(), True
        self._allow(0)
        await asyncio.gather(*self.runs.values())
        return time.perf_counter() - began

    async def latencies(self, count: int, *orders: tuple[str, str]) -> list[list[float]]:
        """For each signal and the activity that it causes: sent to that many quiet runs while the others are busy."""
        quiet = [await asyncio.gather(*(self.open_quiet_run() for _ in range(count))) for _ in orders]

        async def send(number: int, id: str, order: tuple[str, str]) -> float:
            await asyncio.sleep(number * 0.2)
            return await self.signal(id, *order)

        self._allow(warm_up := 2**40)
        await until(lambda: warm_up - self._allowance > 1.5 * len(self.runs))  # They no longer move as one.
        sending = ([send(n, id, order) for n, id in enumerate(ids)] for ids, order in zip(quiet, orders, strict=True))
        times = await asyncio.gather(*(asyncio.gather(*each) for each in sending))
        self._allowance = 0
        await self._all_stand()
        return times


class BareSteps(Side):
    """A workflow whose steps are its own activities."""

    def __init__(self, address: str, scratch: Path, settings: dict[str, Any] | None = None) -> None:
        super().__init__(address, scratch)
        self.settings = {"interceptors": [self], "max_concurrent_activities": MOST_ACTIVITIES, **(settings or {})}
        self._awaited: dict[str, asyncio.Event] = {}

    def workflow_interceptor_class(self, input: object) -> type[WorkflowInboundInterceptor]:
        loop, awaited = asyncio.get_running_loop(), self._awaited

        class Watch(WorkflowInboundInterceptor):
            async def execute_workflow(self, input: Any) -> Any:
                if begun := awaited.pop(workflow.info().workflow_id, None):
                    loop.call_soon_threadsafe(begun.set)
                return await self.next.execute_workflow(input)

        return Watch

    async def until_begun(self, id: str, deed: Awaitable[object]) -> None:
        """Do it, and wait for the first task of the workflow with that id."""
        begun = self._awaited[id] = asyncio.Event()
        await deed
        await asyncio.wait_for(begun.wait(), PATIENCE)

    async def start_many(self, count: int, name: str, *arguments: object) -> None:
        async def start_one(_: int) -> None:
            id = uuid.uuid4().hex
            await self.until_begun(id, self.client.start_workflow(name, args=arguments, id=id, task_queue=self.queue))

        await for_each(count, start_one)

    def workers(self) -> list[Worker]:
        parts = {"workflows": [bare_workflows.Trip], "activities": [book, release_by_hand]}
        return [Worker(self.client, task_queue=self.queue, **parts, **self.settings)]

    async def answer(self, info: activity.Info, result: object) -> object:
        return await self.may_step() if info.activity_type == "book" and info.workflow_id in self.runs else result

    async def live(self, id: str, steps: int = 1) -> None:
        await self.client.execute_workflow("Trip", args=[steps, False], id=id, task_queue=self.queue)

    async def open_quiet_run(self) -> str:
        id = uuid.uuid4().hex
        await self.cause(id, "book", self.client.start_workflow("Trip", args=[1, True], id=id, task_queue=self.queue))
        return id

    async def open_waiting_runs(self, count: int) -> None:
        await self.start_many(count, "Trip", 0, True)


class FloorSteps(BareSteps):
    def workflow_interceptor_class(self, input: object) -> type[WorkflowInboundInterceptor]:
        return type("Floor", (Stepping, super().workflow_interceptor_class(input)), {})

    def workers(self) -> list[Worker]:
        parts = {"workflows": [floor_workflows.Trip], "activities": [book, settings, journal]}
        return [Worker(self.client, task_queue=self.queue, **parts, **self.settings)]


class PluginSteps(BareSteps):
    def workers(self) -> list[Worker]:
        parts = {"workflows": [load_workflows.Trip], "activities": [book], "plugins": [RecoveryPlugin()]}
        return [Worker(self.client, task_queue=self.queue, **parts, **self.settings)]

    async def act_and_roll_back(self, actions: int) -> None:
        await self.live(id := uuid.uuid4().hex, actions)
        await self.roll_back(id)

    async def open_keepers(self, count: int) -> None:
        """One run of three steps ends, and keepers with copies of its journal make up the number."""
        await self.live(id := uuid.uuid4().hex, 3)
        journal = await recorded_journal(self.client, await self.client.get_workflow_handle(id).describe())
        await self.start_many(count, names.KEEPER_WORKFLOW, {"luggage": journal, "channels": []})


class BareLog(Side):
    """A workflow that is told of each step, and then reads it in an activity."""

    def workers(self) -> list[Worker]:
        parts = {"workflows": [bare_reader.Reader], "activities": [do_nothing], "interceptors": [self]}
        return [Worker(self.client, task_queue=self.queue, max_concurrent_activities=MOST_ACTIVITIES, **parts)]

    async def begin(self, id: str) -> None:
        await self.client.start_workflow(bare_reader.Reader.run, id=id, task_queue=self.queue)

    def record(self, id: str, in_files: bool = False) -> None:
        return None

    async def live(self, id: str) -> None:
        await self.cause(id, names.READ_ACTIVITY, self.begin(id))
        while await self.may_step():
            self.record(id)
            await self.signal(id, names.LOG_GREW_SIGNAL, names.READ_ACTIVITY)
        handle = self.client.get_workflow_handle(id)
        await handle.signal(CLOSE)
        await asyncio.wait_for(handle.result(), PATIENCE)

    async def open_quiet_run(self) -> str:
        await self.prepare(id := uuid.uuid4().hex)
        self.record(id, in_files=True)
        await self.cause(id, names.READ_ACTIVITY, self.begin(id))
        return id


class StoreLog(BareLog):
    """Attached runs on takeback's own worker, each in its own workspace."""

    def workers(self) -> list[Worker]:
        self._services, self._stored = Services(Home(self.scratch / "home"), {}, print), {}
        return make_workers(self.client, self._services, [self])

    async def prepare(self, id: str) -> None:
        (workspace := self.scratch / id).mkdir(parents=True)
        spec = replace(starting.attached_spec(str(workspace), Policy()), run_id=id)
        run = self._stored[id] = StoredRun.create(self._services.home, spec)
        starting.take_first_snapshot(run, Policy(), no_progress)
        run.lock("launch").release()

    async def begin(self, id: str) -> None:
        await LocalOperator(self.client, self._services).start(self._stored[id], Policy().recovery)

    def record(self, id: str, in_files: bool = False) -> None:
        """Appending is the agent's cost, which `hooks` measures. So its sync is left to the worker's read."""
        with self._stored[id].log.transaction() as log:
            log.durable = False
            if in_files:
                (self.scratch / id / "made").write_text(f"by action {log.state.actions + 1}\n")
                Workspace(self._stored[id]).record_changes(log)
            else:
                log.note_action("Read notes.txt", names.FILES_KIND, "Read", "ok")

    async def act_and_roll_back(self, actions: int) -> None:
        id = await self.open_quiet_run()
        for _ in range(actions - 1):
            self.record(id, in_files=True)
            await self.signal(id, names.LOG_GREW_SIGNAL, names.READ_ACTIVITY)
        await self.roll_back(id)
        assert not (self.scratch / id / "made").exists()
