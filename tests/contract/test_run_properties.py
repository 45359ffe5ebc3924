"""Random agents, operators and hosts against `Run`, judged by a world that the run cannot see."""

import json
import random
from collections import Counter

import pytest

from support.in_process.pure_run import PureRun
from support.paths import TESTS
from takeback.contract import names, reduce, start
from takeback.contract.model.base import RunFailure
from takeback.contract.model.journal import EffectRef
from takeback.contract.model.orders import Hold, Resume, RetryStep, Revert, Stop
from takeback.contract.model.reports import (
    Began,
    Checkpointed,
    EffectPart,
    Ended,
    Exited,
    Failed,
    Held,
    OrderFailed,
    Precheck,
    RevertReport,
    Succeeded,
)
from takeback.contract.model.state import RunState
from takeback.contract.run import Run


class World(PureRun):
    """An effect is a list of things. `present` has those that really exist."""

    agents_commands = ()

    def __init__(self, seed):
        self.random = random.Random(seed)
        super().__init__(
            self.random.random() < 0.5, on_failure=self.random.choice(["escalate", "escalate", "rollback"])
        )
        self.present, self.may_act, self.launches = set(), True, Counter()
        self.launched()

    def carry_out(self, order):
        if self.random.random() < 0.08:
            return OrderFailed(reason="the host broke")
        if isinstance(order, Revert):
            assert order.spares or not self.may_act, "a revert ran while the agent could act"
            return self.move(order)
        if isinstance(order, Hold) and order.spares:
            return Held()
        if isinstance(order, RetryStep) or (isinstance(order, Resume) and order.launch):
            self.launches[order.launch] += not self.is_step_retry(order)
        if isinstance(order, Hold | Stop | RetryStep | Resume):
            self.may_act = isinstance(order, RetryStep | Resume)
        return super().carry_out(order)

    def is_step_retry(self, order):
        return isinstance(order, RetryStep) and self.state.agent == "running"

    def move(self, order):
        fates = {"taken": [], "failed": [], "kept": []}
        for thing in order.action.effect.ref.split():
            assert (thing in self.present) != order.redo, "a thing was moved twice"
            fates[self.random.choice(["taken"] * 4 + ["failed"] + ["kept"] * 3 * bool(order.paths))].append(thing)
        self.present ^= set(fates["taken"])
        return RevertReport(
            **{fate: EffectPart(effect=EffectRef(ref=" ".join(things))) for fate, things in fates.items() if things}
        )

    def agent_moves(self):
        if self.state.agent != "running" or not self.may_act:
            return
        choice, safety = self.random.random(), self.random.choice(["safe", "unsafe"])
        if choice < 0.55:
            self.actions += 1
            id, things = f"a{self.actions}", [f"{self.actions}-{n}" for n in range(self.random.randint(0, 3))]
            self.report(Began(id=id, label=id, kind="files", reversible=self.random.random() < 0.85))
            self.present.update(things)
            self.report(Ended(id=id, outcome="ok", effect=EffectRef(ref=" ".join(things)), empty=not things))
        elif choice < 0.7:
            self.report(Checkpointed())
        elif choice < 0.78:
            self.report(Failed(failure=RunFailure(message="step", retry=safety, step=self.random.choice("xy"))))
        elif choice < 0.86:
            self.report(Succeeded(step=self.random.choice("xy")))
        else:
            how = self.random.choice(["finished", "failed", "failed", "cancelled"])
            self.report(Exited(launch=self.state.launch, how=how, failure=RunFailure(message="exit", retry=safety)))
            self.may_act = False

    def operator_moves(self):
        if self.run.settling or (self.state.follow_up and not self.state.work):
            return
        pick, ids = self.random.choice, [action.id for action in self.state.journal.actions] or ["a1"]
        command = pick([*names.COMMANDS[:-1] * 12, "close"])
        selectors = [{}, {}, {"action": pick(ids)}, {"paths": ["p"]}]
        payload = {
            "undo": pick(selectors),
            "redo": pick(selectors),
            "rollback": pick([{}, {"to": pick(self.state.journal.checkpoints).id}]),
            "retry": pick([{}, {}, {"force": True, "reason": "why not"}]),
            "handle": {"id": pick([*self.state.open_items * 4, "nonsense"])},
            "cancel": {"rollback": pick([True, False])},
        }.get(command, {})
        if command in self.agents_commands and self.random.random() < 0.6:
            payload = {**payload, "byAgent": True}
        promised = not payload and command in self.run.can()
        before = self.state.model_dump(exclude={"refusals", "replies"})
        self.send(command, payload, Precheck(matching=self.random.sample(ids, len(ids) // 2 + 1)))
        if self.reply and not self.reply.accepted:
            assert not promised, f"{command} was in `can`, and was refused: {self.reply.reason}"
            assert self.state.model_dump(exclude={"refusals", "replies"}) == before, "a refusal changed the run"

    def host_moves(self):
        if self.order:
            self.answer()
        elif self.state.follow_up:
            self.take(self.run.decide(self.state.follow_up, Precheck(), self.now()))
        else:  # As at continue-as-new.
            self.run = Run(RunState.model_validate(json.loads(json.dumps(self.state.wire()))))

    def check(self):
        state = self.state
        assert state.closed or self.run.can(), "a dead end"
        assert bool(state.work) == bool(self.order), "the run waits for an order that is not out"
        assert not (state.state == "taken-over" and self.may_act and state.agent_live and not state.work)
        assert max(self.launches.values(), default=0) <= 1
        for action in state.journal.actions:
            things = set(action.effect.ref.split())
            if action.status == "reverted":
                assert not things & self.present, f"{action.id} is falsely reverted"
            elif action.status != "reverting":
                assert things <= self.present, f"{action.id} is gone, but is shown in effect"
        journaled = [thing for action in state.journal.actions for thing in action.effect.ref.split()]
        assert len(journaled) == len(set(journaled)) and self.present <= set(journaled)

    def wind_up(self):
        """With a host that works, plain requests alone must lead to a closed run."""
        self.carry_out = lambda order: (
            PureRun.carry_out(self, order) if not isinstance(order, Revert) else self.move(order)
        )
        self.settle()
        for command in ("cancel", "close"):
            self.ask(command)
        assert self.state.closed


class AgentsWorld(World):
    """The agent asks for reverts too. It is a process, so it has no steps that fail by themselves."""

    agents_commands = ("undo", "rollback", "redo")

    def report(self, report):
        return None if isinstance(report, Failed) else super().report(report)


@pytest.mark.parametrize(
    ("kind", "first_seed"),
    [(World, 0), (AgentsWorld, 0), *(pytest.param(World, seed, marks=pytest.mark.long) for seed in (60, 120, 180))],
)
def test_no_dead_end_and_no_false_reverted(kind, first_seed):
    reached = set()
    for seed in range(first_seed, first_seed + 60):
        world = kind(seed)
        try:
            for _ in range(120):
                world.random.choice([world.agent_moves, world.operator_moves, world.host_moves, world.host_moves])()
                world.check()
                reached.add(world.state.state)
            world.wind_up()
            check_events(world.state.events)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert len(reached) == 8


def check_events(events):
    for series in ("run", "recovery"):
        numbers = [int(event.id.rpartition(":")[2]) for event in events if f":{series}:" in event.id]
        assert numbers == list(range(1, len(numbers) + 1))
    outcomes = Counter(event.correlation_id for event in events)
    for event in events:
        if event.payload.get("phase") == "requested" or event.type in (names.PAUSED, names.RESUMED):
            assert outcomes[event.id] == 1, f"{event} has {outcomes[event.id]} outcomes"


VECTORS = [json.loads(line) for line in (TESTS / "data" / "contract-vectors.jsonl").open()]
COMMANDS = {"UNDO": "undo", "RESTORE": "rollback", "RETRY": "retry", "TAKE_OVER": "takeover", "HAND_BACK": "hand_back"}


def test_whatever_the_machine_allows_the_run_does_with_the_same_events():
    compared = 0
    for vector in VECTORS:
        options = {**vector["options"], "runId": "r", "checkpoint": {"id": "start", "label": "start"}}
        failure = options.pop("failure", None)
        machine, driver = start(options), PureRun(max_retries=options.get("maxRetries", 2)).launched()
        for action in options["actions"]:
            driver.act(action["reversible"])
        for input in [{"type": "FAIL", "failure": failure}] * bool(failure) + vector["inputs"]:
            after = reduce(machine, input)
            if input["type"] == "RESTORE" and after is not machine and _has_failed_reversal(machine):
                break  # The one difference: the machine leaves that out, and the run tries it again.
            if after is not machine:
                mirror(driver, input, machine, after)
                assert driver.state.state == after.state, (vector["options"]["runId"], input)
            machine = after
        expected = [{**event.wire(), "at": None} for event in machine.events]
        assert [{**event, "at": None} for event in driver.contract_events()] == expected
        compared += len(expected)
    assert compared > 300


def _has_failed_reversal(machine):
    return any(action.reversible and action.id in machine.revert_failed for action in machine.in_effect())


def mirror(driver, input, before, after):
    """Give the run what amounts to one input of the machine."""
    if input["type"] == "FAIL":
        driver.report(Failed(failure=RunFailure(**input["failure"], step="s")))
    elif input["type"] == "RETRY_RESULT":
        driver.report(
            Failed(failure=RunFailure(**dict(after.failure), step="s")) if after.failure else Succeeded(step="s")
        )
    elif input["type"] == "HANDLE":
        assert driver.ask("handle", id=input["id"], handled=input["handled"]) == "ok"
    elif input["type"] == "CONFIRM":
        driver.unmovable = set(before.pending.action_ids) - set(input["result"]["reverted"])
        driver.answer(Held(agent="held"))
        driver.settle()
    elif after.pending:
        driver.send(COMMANDS[input["type"]])
    else:
        assert driver.ask(COMMANDS[input["type"]]) == "ok"
