"""Pure runs whose agent, operator and host act at random."""

import json
import random
from collections import Counter

from support.in_process.pure_run import PureRun
from takeback.contract import names
from takeback.contract.model.agent_state import Supervised
from takeback.contract.model.base import RunFailure
from takeback.contract.model.journal import EffectRef
from takeback.contract.model.orders import Hold, Resume, RetryStep, Revert, Stop
from takeback.contract.model.placement import PlacementSetup, RunLocation
from takeback.contract.model.reports import (
    Began,
    Checkpointed,
    EffectPart,
    Ended,
    Exited,
    Failed,
    Held,
    Interrupted,
    MachineAnswered,
    MachineAway,
    OrderFailed,
    Precheck,
    RevertReport,
    Succeeded,
    Withdrawn,
    WorkflowEnded,
)
from takeback.contract.model.state import RunState
from takeback.contract.rules import workflow_reports
from takeback.contract.run import Run


class RandomRun(PureRun):
    """A command's run. An effect is a list of things. `present` has those that really exist."""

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

    def play(self):
        """Let the agent, the operator or the host do one thing."""
        self.random.choice([self.agent_moves, self.operator_moves, self.host_moves, self.host_moves])()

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


class SelfRevertingRun(RandomRun):
    """The agent asks for reverts too. It is a process, so it has no steps that fail by themselves."""

    agents_commands = ("undo", "rollback", "redo")

    def report(self, report):
        return None if isinstance(report, Failed) else super().report(report)


class LostMachineRun(RandomRun):
    """Its machine stops answering now and then, and comes back."""

    def __init__(self, seed):
        super().__init__(seed)
        self.state.setup.supervised = Supervised()
        self.state.setup.placed = PlacementSetup(place=RunLocation(id="a", name="alpha", queue="q"), lease=60)

    def agent_moves(self):
        if self.state.is_away:
            self.report(MachineAnswered(place=self.state.place))
        elif self.random.random() < 0.3:
            self.report(MachineAway(why="Nobody answers."))
        else:
            super().agent_moves()


class WorkflowRun(RandomRun):
    """Its agent is a workflow's code, which may give up on a failed step, be cancelled, end or be terminated."""

    def __init__(self, seed):
        super().__init__(seed)
        self.state.setup.in_workflow = True

    def agent_moves(self):
        choice, failure = self.random.random(), self.state.failure
        if choice < 0.03:
            self.order, self.may_act = None, False
            workflow_reports.cut_off(self.state, "was terminated", self.now())
        elif self.state.over:
            return
        elif choice < 0.2 and failure:
            self.report(Withdrawn(step=failure.step, reason="The code has dealt with it."))
        elif 0.2 <= choice < 0.3 and not self.state.work:
            ends = [Interrupted(), WorkflowEnded(), WorkflowEnded(failure="It broke.", compensate=choice < 0.25)]
            self.report(self.random.choice(ends))
        else:
            super().agent_moves()
