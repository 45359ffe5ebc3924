"""The faults. One counts only if its victim was there, and had a run at work; until then it lies in wait."""

import asyncio
import signal
import time
from collections import defaultdict
from contextlib import suppress
from random import Random

from temporalio.service import RPCError

from chaos.rig import LEASE, PLUGIN, send
from takeback.contract import names
from takeback.store.system.process_id import is_alive, pid_of

_IN_ORDER = (
    ("takeover", "hand_back"),
    ("undo", "redo"),
    ("rollback", "retry", "resume"),
    ("checkpoint", "undo", "resume"),
)


class Striker:
    """Each fault calls `struck` with the runs that it has hit, or returns without."""

    def __init__(self, rig, stories):
        self._rig, self._stories = rig, stories
        self._turns = defaultdict(asyncio.Lock)

    async def strike(self, fault, struck):
        verb, _, victim = fault.kind.partition(" ")
        victim = victim.removeprefix("the ").removeprefix("a ")
        if not self._turns[victim].locked():
            async with self._turns[victim]:
                act = self._kill_supervisor if victim == "supervisor" else getattr(self, f"_{verb}")
                await act(victim, fault, Random(fault.dice), struck)

    def _at_work(self):
        return [story for story in self._stories if story.in_flight]

    def _served_by(self, machine):
        return [story for story in self._at_work() if story.machine is machine and not story.is_workflow]

    def _aim(self, victim, dice):
        """How to find its process, and the runs that depend on it."""
        if victim == "server":
            return lambda: self._rig.server, self._at_work()
        if victim == PLUGIN:
            return lambda: self._rig.plugin, [story for story in self._at_work() if story.is_workflow]
        busy = [story.machine for story in self._at_work() if not (story.is_workflow or story.machine.is_lost)]
        machine = dice.choice(busy or [self._rig.alone])
        return lambda: machine.worker, self._served_by(machine)

    async def _kill(self, victim, fault, dice, struck):
        find, stories = self._aim(victim, dice)
        if stories and send(process := find(), signal.SIGKILL):
            struck(stories)
            # The next fault is for its successor at work, not for one that is still starting.
            until = time.monotonic() + LEASE
            while (is_alive(process) or not find()) and time.monotonic() < until:
                await asyncio.sleep(0.1)
            await asyncio.sleep(1)

    async def _freeze(self, victim, fault, dice, struck):
        find, stories = self._aim(victim, dice)
        if stories and send(process := find(), signal.SIGSTOP):
            try:
                struck(stories)
                await asyncio.sleep(fault.length)
            finally:
                send(process, signal.SIGCONT)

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
            workers = [self._rig.plugin, *(machine.worker for machine in self._rig.machines)]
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
        if stories := [story for story in self._at_work() if story.person.asked and story.person.status]:
            story = dice.choice(stories)
            requests, hit = story.person.asked[-10:] * 2, story.in_flight
            if await self._signal(story, dice.sample(requests, len(requests))):
                struck([story], [hit])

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
