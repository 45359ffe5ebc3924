"""One run from its start to its close: the person follows the script, and the world is asked after every move."""

import asyncio
import json
import shutil
import sqlite3
import subprocess
import time
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from datetime import timedelta
from random import Random

from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from chaos import checks, errand, replaying
from chaos.deeds import Job
from chaos.person import Broken, Person, hold_to
from chaos.rig import PROGRAM
from chaos.world import DATABASE
from support.checks.trees import tree
from takeback import TakebackError
from takeback.contract import names
from takeback.store.system.process_id import identify

_AT_WORK = ("starting", "running", "waiting")
_MOST_RESTARTS = 6
_ROLLBACKS_IN_THE_STORM = 3
_WORLD_FAILURES = (OSError, sqlite3.Error, subprocess.CalledProcessError)


class Story:
    def __init__(self, script, rig, world, weather):
        self.script, self.rig, self.world = script, rig, world
        self.folder, self.is_workflow = rig.folder / "runs" / script.id, script.way == "workflow"
        self.person = Person(rig.client, weather, self.note)
        self.turn = asyncio.Lock()
        """Held while the person edits or judges, so that no request of a fault's is under way meanwhile."""
        self.is_ending = self.is_closing = False
        self.resets = 0
        self.approvals = 0
        """How many have been sent, and not refused."""
        self.decisions = []
        """The approvals and rejections that were accepted."""
        self.permits, self.by_hand, self.theirs = Counter(), set(), {}
        self.judged = 0
        self._first_machine = None
        self.folder.mkdir(parents=True)
        workspace = rig.workspaces.path / script.id / "project"
        database = (workspace if script.database_inside and not self.is_workflow else workspace.parent) / DATABASE
        facts = {**asdict(script), "workspace": str(workspace), "database": str(database), "shop": world.shop.url}
        (self.folder / "job.json").write_text(json.dumps(facts))
        (self.folder / "witness").touch()
        self.job = Job(self.folder)

    def note(self, text):
        with (self.folder / "diary").open("a") as file:
            file.write(f"{time.time():.2f} {text}\n")

    @property
    def machine(self):
        """The one that has the run now."""
        if self.is_workflow:
            return None
        if self.script.place == "alone":
            return self.rig.alone
        id = ((self.person.status or {}).get("machine") or {}).get("id")
        return next((each for each in self.rig.team if each.home.id == id), self._first_machine or self.rig.team[0])

    @property
    def in_flight(self):
        """What a fault would strike now, or None."""
        status = self.person.status
        if status and status["closed"]:
            return None
        if self.person.busy_with or not status:
            return next(iter(self.person.busy_with), None)
        if self.script.way != "attached" and status["agent"]["status"] in _AT_WORK:
            return "retry" if status["state"] == "retrying" else "work"
        return status["pending"]

    def catch_up(self, *requests):
        """Gives the turn back once these, and the signals so far, have been dealt with. They are taken in order."""

        async def wait():
            try:
                with suppress(Broken, TakebackError):  # The story itself meets the same.
                    await asyncio.gather(*requests)
                    await self.person.ask("checkpoint", waits=False, ifVersion=-1)
                    await self.person.until("the signals' end", lambda status: not status["pending"])
            finally:
                self.turn.release()

        self._catching_up = asyncio.create_task(wait())

    async def decide(self, command, action):
        self.approvals += command == "approve"
        if await self.person.ask(command, waits=False, **({"action": action} if action else {})):
            self.decisions.append(command)
        else:
            self.approvals -= command == "approve"

    async def play(self):
        await self.person.patiently("a workspace", self._furnish)
        with self.person.busy("start"):
            await self.person.patiently("the start", self._start)
        for moment, moves in self.script.moves:
            await self._work(moment)
            for move in moves:
                await self._move(move)
        await self._work(None)
        for move in self.script.ending:
            await self._move(move)
        await self._close()

    async def _furnish(self):
        with suppress(*_WORLD_FAILURES):
            await asyncio.to_thread(self.world.furnish, self.job)
            self.original = (await asyncio.to_thread(self.world.look, self.job)).tree
            return True

    async def _start(self):
        script, person = self.script, self.person
        if self.is_workflow:
            person.run_id = script.id
            with suppress(RPCError):
                with suppress(WorkflowAlreadyStartedError):
                    await self.rig.client.start_workflow(
                        "Saga" if script.is_saga else "Errand",
                        args=[str(self.folder), script.deeds],
                        id=script.id,
                        task_queue=errand.QUEUE,
                        id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                        task_timeout=timedelta(seconds=4),
                    )
                return True
            return False
        words = ["checkpoint", "--json"]
        self._first_machine = Random(script.id).choice([each for each in self.rig.team if not each.is_lost])
        if script.way != "attached":
            program = ["--agent", "claude", "Work"] if script.way == "agent" else ["--", *PROGRAM]
            # A start that has failed may have left its workflow, so each has another id.
            id = f"{script.id}.{time.time_ns() % 10**6}"
            words = ["run", "--json", "--detach", "--id", id, "--policy", self.rig.policy]
            words += ["--retry-safe"] * script.retry_safe + ["--movable"] * (script.place == "movable") + program
        code, output, errors = await self.rig.takeback(
            self.machine, *words, cwd=self.job.workspace, env={"CHAOS_JOB": str(self.folder)}
        )
        self.note(f"start: {code} {output} {errors}")
        if "Traceback" in errors or (code and self.job.testimony()):
            raise Broken(f"a start that failed has run its command, or has no message: {errors}")
        person.run_id = None if code else json.loads(output)["runId"]
        return not code

    async def _work(self, moment):
        """Keep the agent going until that many deeds have begun or, with None, to its end."""

        def has_come():
            return moment is not None and len(self.script.deeds) - len(self.job.left()) >= moment

        if self.script.way == "attached":
            while self.job.left() and not has_come():
                await self._edit_by_any_means(self.job.left()[0])
            return
        for _ in range(_MOST_RESTARTS):
            await self._approve_until(lambda status: has_come() or _is_at_rest(status))
            if has_come():
                return
            status = await self._judge()
            if status["agent"]["status"] == "finished" or not await self._go_on(status):
                return

    async def _approve_until(self, condition):
        """A step that asks is approved, unless others decide on it first."""
        while True:
            status = await self.person.until("the agent's end", lambda status: condition(status) or status["approvals"])
            if condition(status):
                return
            await asyncio.sleep(self.script.pause)
            await self.decide("approve", status["approvals"][0]["id"])

    async def _edit_by_any_means(self, deed):
        async with self.turn:
            await self._end_takeover()
            if any("no edit is recorded" in notice for notice in self.person.status["notices"]):
                await self.person.patiently("a checkpoint", self._checkpoint)
            with suppress(*_WORLD_FAILURES):
                await asyncio.to_thread(self.job.do, deed)
            await self.person.patiently("a checkpoint", self._checkpoint)

    async def _checkpoint(self):
        before = (await self.person.look())["checkpoint"]["id"]
        return await self.person.ask("checkpoint") and self.person.status["checkpoint"]["id"] != before

    async def _go_on(self, status):
        """Whether there was a way that the person would take."""
        person = self.person
        if status["state"] == "taken-over":
            await self._end_takeover()
        elif _is_away(status):
            await person.until("the machine's return", lambda status: not _is_away(status))
        elif not _is_at_rest(status):
            pass
        elif "resume" in status["can"] or "retry" in status["can"]:
            await person.ask("resume" if "resume" in status["can"] else "retry")
        elif status["failure"] and not status.get("workflowEnded"):
            self.permits[self._failed_deed(status)] += 1
            await person.ask("retry", force=True, ifVersion=status["version"])
        else:
            return False
        return True

    def _failed_deed(self, status):
        failed = (each for each in status["actions"] if each["id"] == status["failure"].get("actionId"))
        return next((each["label"] for each in failed if self.is_workflow), "the command")

    async def _move(self, move):
        if move == "takeover":
            await self._take_over()
        elif move == "take back":
            await self._take_all_back()
        else:
            await self.person.ask(move)
        await self._judge()

    async def _take_over(self):
        async with self.turn:
            if await self.person.ask("takeover"):
                with self.person.busy("takeover"):
                    if not self.is_workflow:
                        await self.person.patiently("room for an edit", self._edit_by_hand)
                    await asyncio.sleep(1)
            await self._end_takeover()

    async def _edit_by_hand(self):
        name = f"src/mine{len(self.theirs)}"
        with suppress(OSError):
            (self.job.workspace / name).write_text("the person's own\n")
            self.theirs[name] = tree(self.job.workspace / name)[""]
            return True

    async def _end_takeover(self):
        async def hand_back():
            status = await self.person.look()
            if status["state"] != "taken-over":
                return True
            if status["failure"]:
                self.by_hand.add(self._failed_deed(status))
            for item in status["openItems"]:
                await self.person.ask("handle", waits=False, id=item)
            await self.person.ask("hand_back")

        await self.person.patiently("a hand-back", hand_back)

    async def _take_all_back(self):
        """In the end, and in calm if need be, nothing stays but what is final."""

        async def roll_back(force):
            await self._end_takeover()
            await self.person.until("the machine's return", lambda status: not _is_away(status))
            await self.person.ask("rollback", to="start", force=force and not self._steps_in_flight())
            return list(checks.what_stays(await self._actions(await self._judge())))

        self.is_ending = True
        async with self.turn:
            pass
        for attempt in range(_ROLLBACKS_IN_THE_STORM):
            if not await roll_back(attempt > 0):
                break
        else:
            async with self.person.weather.calm():
                await self.person.patiently(
                    "the end of the steps", lambda: asyncio.sleep(0, not self._steps_in_flight())
                )
                hold_to(await roll_back(True) and await roll_back(True))
        hold_to(
            checks.the_tree_is_back(await asyncio.to_thread(self.world.look, self.job), self.original | self.theirs)
        )

    def _steps_in_flight(self):
        """Before forcing, a person makes sure that a step that was cut off has ended."""
        return self.is_workflow and any(map(identify, self.workers_in_steps()))

    def workers_in_steps(self):
        open_steps = Counter()
        for line in self.job.testimony():
            open_steps[line["pid"]] += {"begin": 1, "done": -1, "failed": -1}.get(line["what"], 0)
        return [pid for pid, steps in open_steps.items() if steps]

    async def _actions(self, status):
        if status["actionCount"] <= len(status["actions"]):
            return status["actions"]
        state = await self.person.patiently("the log", lambda: self.person.operator._state(self.person.run_id))
        return [{**each, "summary": (each["effect"] or {}).get("summary")} for each in state["journal"]["actions"]]

    async def _judge(self, closed=None):
        """What the run says of its actions counts only if it stood still while the world was looked at."""
        async with self.turn:
            status = closed or await self.person.until("the end of the request", lambda status: not status["pending"])
            actions, sight = await self._actions(status), None
            with suppress(FileNotFoundError):  # An agent at work has deleted something.
                sight = await asyncio.to_thread(self.world.look, self.job)
            later = closed or await self.person.look()
        if sight is None:
            return later
        self.note(f"sees {sight.marks} in {status['state']}, {status['agent']['status']}, {status['version']}")
        for action in actions:
            self.note("  " + " ".join(str(action.get(key)) for key in ("id", "status", "outcome", "label", "problem")))
        repeats = self.script.way == "agent" or self.script.retry_safe
        hold_to(
            checks.nothing_is_repeated(sight, self.permits),
            checks.nothing_starts_twice(sight, later["agent"]["launch"] if repeats else 1 + self.permits.total()),
            checks.nothing_is_paid_unapproved(sight, self.approvals),
            checks.a_persons_work_is_kept(sight, self.theirs),
        )
        is_still = status["closed"] or _is_at_rest(status) or self.script.way == "attached"
        if is_still and later["version"] == status["version"] and not (status.get("inFlight") or _is_away(status)):
            self.judged += 1
            hold_to(
                checks.reverted_is_true(actions, sight),
                checks.nothing_is_lost(actions, sight, status["closed"], self.by_hand),
            )
        return later

    async def _close(self):
        person = self.person

        async def close():
            status = await person.look()
            if not status["closed"]:
                await person.ask("close" if "close" in status["can"] else "cancel")
            return person.status["closed"] and person.status

        async def spans_have_come():
            return not checks.spans_missing(events, self.world.spans_of(person.run_id))

        self.is_ending = self.is_closing = True
        async with self.turn:
            pass
        await self._judge(await person.patiently("the close", close))
        events, sight = await person.events(), await asyncio.to_thread(self.world.look, self.job)
        hold_to(
            checks.no_act_in_a_takeover(events, sight, self.is_workflow),
            checks.each_request_acts_once(events, person.accepted, was_reset=self.resets > 0),
            checks.each_step_is_decided_once(events, self.decisions),
        )
        with suppress(Broken):  # The check below names them.
            await person.patiently("the spans", spans_have_come)
        hold_to(checks.each_event_has_one_span(events, self.world.spans_of(person.run_id), self.resets > 0))
        for history in await person.patiently("the histories", self._histories):
            if failure := await replaying.failure_of(history, errand.Errand, errand.Saga):
                (self.folder / "unreplayable.json").write_text(history.to_json())
                raise Broken(f"a history of {history.workflow_id} does not replay: {failure}")

    async def _listed(self, condition=""):
        ids = f"WorkflowId IN ('{self.person.run_id}', '{names.keeper_id(self.person.run_id)}')"
        return [each async for each in self.rig.client.list_workflows(ids + condition)]

    async def _histories(self):
        with suppress(RPCError):
            handles = [
                self.rig.client.get_workflow_handle(each.id, run_id=each.run_id) for each in await self._listed()
            ]
            return [await handle.fetch_history() for handle in handles]

    async def clear_away(self):
        """Each new worker loads the newest runs, also closed ones, and there are hundreds of new workers."""
        shutil.rmtree(self.job.workspace.parent)
        with suppress(RPCError):
            for each in await self._listed(" AND ExecutionStatus != 'Running'"):
                which = {"workflow_id": each.id, "run_id": each.run_id}
                request = DeleteWorkflowExecutionRequest(namespace="default", workflow_execution=which)
                await self.rig.client.workflow_service.delete_workflow_execution(request)

    async def keep_evidence(self):
        shutil.copytree(self.job.workspace.parent, self.folder / "disk", symlinks=True)
        calls = {deed: self.world.shop.calls[self.script.id, deed] for deed in self.script.deeds}
        evidence = {
            "status": self.person.status,
            "shop": calls,
            "spans": sorted(self.world.spans_of(self.person.run_id)),
        }
        with suppress(TakebackError, RPCError):
            if self.person.run_id:
                for number, each in enumerate(await self._histories() or ()):
                    (self.folder / f"history-{number}.json").write_text(each.to_json())
                evidence["events"] = await self.person.operator.events(self.person.run_id)
        (self.folder / "evidence.json").write_text(json.dumps(evidence, indent=1))
        for run in self.machine.runs() if self.machine else ():
            with suppress(TakebackError, OSError):
                if run.spec.run_id == self.person.run_id:
                    shutil.copytree(run.folder, self.folder / "store")


def _is_away(status):
    return bool((status.get("machine") or {}).get("away"))


def _is_at_rest(status):
    return status["agent"]["status"] not in _AT_WORK and not status["pending"]
