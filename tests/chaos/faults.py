"""The faults. One counts only if its victim was there, and had a run at work; until then it lies in wait."""

import asyncio
import signal
import time
from collections import defaultdict
from contextlib import suppress
from random import Random

from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.service import RPCError

from chaos.plan import kind_of
from chaos.rig import LEASE, PLUGIN, send
from takeback.contract import names
from takeback.store.system.process_id import is_alive, pid_of

_IN_ORDER = (
    ("takeover", "hand_back"),
    ("undo", "redo"),
    ("rollback", "retry", "resume"),
    ("checkpoint", "undo", "resume"),
)

_MOST_RESETS = 6
"""Of one run. Each has the code start again, and a run must get to its end."""
_REPEATED = 4
_DECISIONS = ("approve", "approve", "reject")


async def _await_successor(process, find):
    """The next fault is for a successor at work, not for one that is still starting."""
    until = time.monotonic() + LEASE
    while (is_alive(process) or not find()) and time.monotonic() < until:
        await asyncio.sleep(0.1)
    await asyncio.sleep(1)


async def _freeze(process, fault, struck):
    if send(process, signal.SIGSTOP):
        try:
            struck()
            await asyncio.sleep(fault.length)
        finally:
            send(process, signal.SIGCONT)


class Striker:
    """Each fault calls `struck` with the runs that it has hit, or returns without."""

    def __init__(self, rig, stories):
        self._rig, self._stories = rig, stories
        self._turns = defaultdict(asyncio.Lock)

    async def strike(self, fault, struck):
        verb, _, victim = fault.kind.partition(" ")
        victim = victim.removeprefix("the ").removeprefix("a ")
        if victim == PLUGIN:
            await self._strike_plugin(verb, fault, Random(fault.dice), struck)
        elif victim in ("workflow", "approvals", "signals"):  # Each takes the turn of the run that it strikes.
            await getattr(self, f"_{verb}")(victim, fault, Random(fault.dice), struck)
        elif not self._turns[victim].locked():
            async with self._turns[victim]:
                act = self._kill_supervisor if victim == "supervisor" else getattr(self, f"_{verb}")
                await act(victim, fault, Random(fault.dice), struck)

    def _at_work(self):
        return [story for story in self._stories if story.in_flight]

    async def _strike_plugin(self, verb, fault, dice, struck):
        """A worker that is in the middle of a step, if there is one. One of them is always left alone."""
        rig, stories = self._rig, [story for story in self._at_work() if story.is_workflow]
        spared = [each for each in rig.plugin_machines if not self._turns[each].locked()]
        running = {each: process for each in spared if (process := rig.worker_of(each))}
        if not stories or not running or len(spared) == 1:
            return
        in_steps = {pid for story in stories for pid in story.workers_in_steps()}
        machine = dice.choice([each for each in running if pid_of(running[each]) in in_steps] or [*running])
        async with self._turns[machine]:
            if verb == "freeze":
                return await _freeze(running[machine], fault, lambda: struck(stories))
            if send(running[machine], signal.SIGKILL):
                struck(stories)
                if verb == "replace":
                    await rig.replace(machine)
                await _await_successor(running[machine], lambda: rig.worker_of(machine))

    def _served_by(self, machine):
        return [story for story in self._at_work() if story.machine is machine and not story.is_workflow]

    def _aim(self, victim, dice):
        """How to find its process, and the runs that depend on it."""
        if victim == "server":
            return lambda: self._rig.server, self._at_work()
        busy = [story.machine for story in self._at_work() if not (story.is_workflow or story.machine.is_lost)]
        machine = dice.choice(busy or [self._rig.alone])
        return lambda: machine.worker, self._served_by(machine)

    async def _kill(self, victim, fault, dice, struck):
        find, stories = self._aim(victim, dice)
        if stories and send(process := find(), signal.SIGKILL):
            struck(stories)
            await _await_successor(process, find)

    async def _freeze(self, victim, fault, dice, struck):
        find, stories = self._aim(victim, dice)
        if stories:
            await _freeze(find(), fault, lambda: struck(stories))

    async def _lose(self, victim, fault, dice, struck):
        """Its worker, supervisors and agents all die, and it stays away until its movable runs can have left."""
        if movable := [story for story in self._at_work() if story.script.place == "movable" and story.machine.worker]:
            machine = dice.choice(movable).machine
            try:
                machine.is_lost = True
                struck(self._served_by(machine))
                machine.die()
                await asyncio.sleep(3 * LEASE)
            finally:
                machine.is_lost = False

    def _supervisors(self):
        """By their run's id."""
        launches = (launch for machine in self._rig.machines for launch in machine.launches())
        return {run_id: state.supervisor for run_id, _, state in launches if is_alive(state.supervisor)}

    async def _kill_supervisor(self, victim, fault, dice, struck):
        candidates = [story for story in self._at_work() if story.script.way in ("command", "agent")]
        supervisors = self._supervisors() if candidates else {}
        if stories := [story for story in candidates if story.person.run_id in supervisors]:
            story = dice.choice(stories)
            if send(supervisors[story.person.run_id], signal.SIGKILL):
                struck([story])

    async def _cut(self, victim, fault, dice, struck):
        relay = self._rig.relay
        if relay.is_in_use and (stories := self._at_work()):
            try:
                struck(stories)
                relay.deaf = True
                await asyncio.sleep(dice.choice([0, 0.5]))
                relay.cut()
                await asyncio.sleep(min(fault.length, 1))
            finally:
                relay.mend()

    async def _fill(self, victim, fault, dice, struck):
        def writers():
            workers = [
                *map(self._rig.worker_of, self._rig.plugin_machines),
                *(machine.worker for machine in self._rig.machines),
            ]
            return [] if disk.is_mounted else [*map(pid_of, filter(None, [*workers, *self._supervisors().values()]))]

        disk, until = self._rig.store if "store" in victim else self._rig.workspaces, time.monotonic() + fault.length
        if self._at_work():
            try:
                if disk.fill(writers()):
                    struck(self._at_work())
                    while time.monotonic() < until:
                        await asyncio.sleep(0.05)
                        disk.fill(writers())
            finally:
                disk.free(writers())

    async def _signal(self, story, requests):
        """Whether they all reached the run."""
        with suppress(RPCError):
            handle = self._rig.client.get_workflow_handle(story.person.status["workflowId"])
            for command, payload in requests:
                story.note(f"signal {command} {payload}")
                await handle.signal(names.handler(command), payload)
            return True
        return False

    async def _repeat(self, victim, fault, dice, struck):
        """Every request that a run has answered comes again, twice and in any order."""
        free = [story for story in self._at_work() if not self._turns[story.script.id].locked()]
        if stories := [story for story in free if story.person.asked and story.person.status]:
            story = dice.choice(stories)
            requests, hit = story.person.asked[-_REPEATED:] * 2, story.in_flight
            async with self._turns[story.script.id]:
                if await self._signal(story, dice.sample(requests, len(requests))):
                    struck([story], [hit])
                    await asyncio.sleep(1)

    async def _reorder(self, victim, fault, dice, struck):
        """New requests that belong in one order come in another, each twice."""
        free = [each for each in self._at_work() if each.person.status and not (each.turn.locked() or each.is_ending)]
        if free:
            story = dice.choice(free)
            hit, requests = story.in_flight, [(each, story.person.payload()) for each in dice.choice(_IN_ORDER)]
            await story.turn.acquire()
            try:
                if await self._signal(story, requests[::-1] + dice.sample(requests, len(requests))):
                    struck([story], [hit])
            finally:
                story.catch_up()

    def _free_workflows(self):
        stories = (each for each in self._stories if each.is_workflow and each.person.status)
        return [each for each in stories if not (each.turn.locked() or each.is_closing)]

    async def _reset(self, victim, fault, dice, struck):
        """To any workflow task of any of the run's executions, also one that an earlier reset has abandoned."""
        if not (free := [each for each in self._free_workflows() if each.resets < _MOST_RESETS]):
            return
        story, client = dice.choice(free), self._rig.client
        async with story.turn:
            with suppress(RPCError):
                executions = [each.run_id async for each in client.list_workflows(f"WorkflowId = '{story.script.id}'")]
                if not executions:
                    return
                handle = client.get_workflow_handle(story.script.id, run_id=dice.choice(executions))
                events = (await handle.fetch_history()).events
                if ends := [e.event_id for e in events if e.HasField("workflow_task_completed_event_attributes")]:
                    request = ResetWorkflowExecutionRequest(
                        namespace=client.namespace,
                        workflow_execution={"workflow_id": handle.id, "run_id": handle.run_id},
                        workflow_task_finish_event_id=dice.choice(dice.choice([ends, ends[-3:]])),
                        request_id=f"fault-{fault.number}",
                    )
                    hit, story.resets = story.in_flight or "rest", story.resets + 1
                    story.note(f"reset of {handle.run_id} to {request.workflow_task_finish_event_id}")
                    await client.workflow_service.reset_workflow_execution(request, retry=True)
                    struck([story], [hit])

    async def _race(self, victim, fault, dice, struck):
        """Several people decide on a step at once: one that waits or, failing that, one that is about to."""
        ahead = [each for each in self._free_workflows() if each.in_flight and "pay" in map(kind_of, each.job.left())]
        if stories := [each for each in self._free_workflows() if each.person.status["approvals"]] or ahead:
            story = dice.choice(stories)
            waiting = [each["id"] for each in story.person.status["approvals"]]
            requests = [(dice.choice(_DECISIONS), dice.choice([None, *waiting])) for _ in range(dice.randint(2, 4))]
            await story.turn.acquire()
            struck([story], ["approval" if waiting else story.in_flight])
            story.catch_up(*(story.decide(*each) for each in requests))
