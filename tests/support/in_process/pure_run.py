"""A pure `Run`, driven by hand."""

from datetime import UTC, datetime, timedelta

from takeback.contract.model.base import Reply, RunFailure
from takeback.contract.model.journal import EffectRef
from takeback.contract.model.orders import Hold, Resume, RetryStep, Revert, SetCheckpoint, Stop
from takeback.contract.model.reports import (
    Began,
    Checkpointed,
    Done,
    EffectPart,
    Ended,
    Exited,
    Held,
    Launched,
    Precheck,
    RevertReport,
)
from takeback.contract.model.state import Setup
from takeback.contract.policy.settings import RecoverySettings
from takeback.contract.run import Run
from takeback.contract.views.status import status_of


class PureRun:
    """Its host does at once whatever it is told, except reverting the actions in `unmovable`."""

    def __init__(self, retry_safe=False, supervised=None, **recovery):
        self.clock = datetime(2026, 1, 1, tzinfo=UTC)
        setup = Setup(run_id="r", key="k", label="agent", retry_safe=retry_safe, recovery=RecoverySettings(**recovery))
        setup.supervised = supervised
        self.run = Run.start(setup, self.now())
        self.order = self.reply = None
        self.unmovable, self.orders, self.actions = set(), [], 0

    @property
    def state(self):
        return self.run.state

    @property
    def status(self):
        return status_of(self.run, "r")

    def now(self):
        self.clock += timedelta(seconds=1)
        return self.clock.isoformat()

    def take(self, decision):
        assert not (decision.order and self.order), "two orders are out at once"
        self.order, self.reply = decision.order or self.order, decision.reply or self.reply
        return decision

    def report(self, report):
        return self.take(self.run.report(report, self.now()))

    def act(self, reversible=True, empty=False):
        self.actions += 1
        id = f"a{self.actions}"
        self.report(Began(id=id, label=f"Step {id}", kind="files", reversible=reversible))
        self.report(Ended(id=id, outcome="ok", effect=None if empty else EffectRef(ref=id), empty=empty))
        return id

    def launched(self):
        self.report(Launched(launch=self.state.launch))
        return self

    def exit(self, retry=None):
        """Failing if a safety is given."""
        failure = RunFailure(message="it broke", retry=retry) if retry else None
        self.report(Exited(launch=self.state.launch, how="failed" if retry else "finished", failure=failure))
        self.settle()

    def send(self, command, payload=None, precheck=None):
        self.reply = None
        parsed = self.run.screen(command, payload, self.now())
        if isinstance(parsed, Reply):
            self.reply = parsed
        else:
            self.take(self.run.decide(parsed, precheck or self.look_into(parsed), self.now()))

    def look_into(self, parsed):
        return Precheck()

    def ask(self, command, precheck=None, **fields):
        """Returns the reply's code, once everything that follows is done."""
        self.send(command, fields, precheck)
        while self.reply is None:
            self.answer()
        reply = self.reply
        self.settle()
        return reply.code

    def settle(self):
        while self.order or self.state.follow_up:
            if self.order:
                self.answer()
            else:
                self.take(self.run.decide(self.state.follow_up, Precheck(), self.now()))

    def answer(self, answer=None):
        order = self.order
        self.orders.append(order)
        answer = answer or self.carry_out(order)
        self.order = None
        self.report(answer)

    def carry_out(self, order):
        if isinstance(order, Revert):
            return (
                RevertReport(failed=EffectPart(), problem="no")
                if order.action.id in self.unmovable
                else RevertReport(taken=EffectPart())
            )
        if isinstance(order, SetCheckpoint):
            self.report(Checkpointed(label=order.label, request=order.request))
        if isinstance(order, Hold) and order.purpose == "takeover":
            return Held(agent="held")
        if isinstance(order, Hold | Stop) and self.state.agent_live:
            self.report(Exited(launch=self.state.launch, how="stopped"))
        if isinstance(order, RetryStep) or (isinstance(order, Resume) and order.launch):
            self.launched()
        return Held(agent="running") if isinstance(order, Resume) else Held() if isinstance(order, Hold) else Done()

    def statuses(self):
        return {action.id: action.status for action in self.state.journal.actions}

    def contract_events(self):
        return [event.public() for event in self.state.events if ":recovery:" in event.id]
