"""Several runs at once, and the faults among them, until all have struck and every run has closed."""

import asyncio
import os
import time
import traceback
from collections import Counter
from itertools import count, cycle

from chaos import plan
from chaos.faults import Striker
from chaos.person import Broken, Weather
from chaos.rig import Rig
from chaos.story import Story
from chaos.world import World

RUNS_AT_ONCE = 8
_FAULTS_AT_ONCE = 6
_COLLECT_EVERY = 10


class Storm:
    def __init__(self, folder, seed, faults, rate, plugin_only):
        self.folder, self.seed, self._plugin_only = folder, seed, plugin_only
        self._faults, self._at_once = (
            plan.faults(seed, faults, rate, plugin_only),
            round(_FAULTS_AT_ONCE * max(rate, 1)),
        )
        self.by_kind, self.by_flight, self.runs, self.broken = Counter(), Counter(), Counter(), []
        self.judged, self.collections, self.moved, self.weather = 0, 0, 0, Weather()
        self.resets_held = 0
        self._stories, self._numbers, self._is_over = [], count(), False

    def note(self, text):
        with (self.folder / "plan").open("a") as file:
            file.write(f"{time.time():.2f} {text}\n")

    async def rage(self):
        with World() as world:
            rig = Rig(self.folder, world, self._plugin_only)
            self.is_mounted = rig.store.is_mounted
            try:
                await rig.start()
                async with asyncio.TaskGroup() as group:
                    for _ in range(RUNS_AT_ONCE):
                        group.create_task(self._run_stories(rig, world))
                    group.create_task(self._collect_garbage(rig))
                    await self._inject(Striker(rig, self._stories))
                    self._is_over = True
                for machine in rig.machines:
                    code, output, errors = await rig.takeback(machine, "verify")
                    if code:
                        self.broken.append(f"the store of {machine.name}: {' '.join((output + errors).split())}")
            finally:
                rig.close()

    async def _collect_garbage(self, rig):
        """Each closed run is garbage at once, so that packs are rewritten under the open ones."""
        for machine in cycle(each for member in rig.team for each in (rig.alone, member)):
            for _ in range(_COLLECT_EVERY):
                await asyncio.sleep(1)
                if self._is_over:
                    return
            code, output, errors = await rig.takeback(machine, "gc", "--json")
            self.note(f"gc of {machine.name}: {code} {' '.join((output + errors).split())[:500]}")
            if "Traceback" in errors:
                self.broken.append(f"gc: {errors}")
            elif not code:
                self.collections += 1

    async def _run_stories(self, rig, world):
        while not self._is_over:
            story = Story(plan.script(self.seed, next(self._numbers), self._plugin_only), rig, world, self.weather)
            self.note(story.script)
            self._stories.append(story)
            try:
                await story.play()
            except Exception as error:
                self._stories.remove(story)
                why = str(error) if isinstance(error, Broken) else traceback.format_exc()
                self.broken.append(f"{story.script.id}: {why}")
                print(
                    f"BROKEN {self.broken[-1]}\n  {story.script}\n  load {os.getloadavg()[0]:.1f}, see {story.folder}"
                )
                await story.keep_evidence()
            else:
                self._stories.remove(story)
                await story.clear_away()
            self.runs[story.script.way] += 1
            self.judged += story.judged
            self.moved += len(story.person.machines) > 1
            self.resets_held += story.person.resets_held

    async def _inject(self, striker):
        room = asyncio.Semaphore(self._at_once)
        async with asyncio.TaskGroup() as group:
            for fault in self._faults:
                await asyncio.sleep(fault.gap)
                await room.acquire()
                group.create_task(self._lie_in_wait(striker, fault)).add_done_callback(lambda _: room.release())

    async def _lie_in_wait(self, striker, fault):
        hits = []

        def struck(stories, in_flight=None):
            hits.extend(in_flight or [story.in_flight for story in stories])
            self.by_kind[fault.kind] += 1
            self.by_flight.update(set(hits))
            met = (f"{story.script.id} ({hit})" for story, hit in zip(stories, hits, strict=True))
            self.note(f"{fault} at {', '.join(met)}")
            for story in stories:
                story.note(f"FAULT {fault.number}: {fault.kind}, {fault.length} s")
            if self.by_kind.total() % 100 == 0:
                print(f"{self.by_kind.total()} faults, {self.runs.total()} runs, {len(self.broken)} broken")

        while not hits:
            if not self.weather.asking:
                self.weather.raging += 1
                try:
                    await striker.strike(fault, struck)
                finally:
                    self.weather.raging -= 1
            await asyncio.sleep(0 if hits else 0.1)

    def report(self):
        def table(title, counts):
            return [title, *(f"{number:6}  {name}" for name, number in counts.most_common())]

        disks = "a tmpfs" if self.is_mounted else "a file size limit, since mounting is not allowed"
        return [
            *table(f"{self.by_kind.total()} faults struck (a full disk is {disks}):", self.by_kind),
            *table("How many of them met each thing in flight:", self.by_flight),
            *table(f"{self.runs.total()} runs, set beside the world {self.judged} times at rest:", self.runs),
            f"{self.moved} runs moved to another machine. `takeback gc` ran {self.collections} times beside them.",
            f"{self.resets_held} times a reset was seen to hold its run.",
            f"The faults were held back {self.weather.breaks} times, for a run that waited.",
        ]
