"""A pure `Run` with a supervised agent, whose launches do what the test says."""

from datetime import timedelta

from support.in_process.pure_run import PureRun
from takeback.contract.model.agent_state import AgentTarget, Supervised
from takeback.contract.model.base import RunFailure
from takeback.contract.model.orders import Hold, Resume, RetryStep, Stop
from takeback.contract.model.reports import Done, Exited, Held, Launched, LaunchTrouble, Replied
from takeback.contract.policy.settings import SupervisionSettings

A, A_SMALL = AgentTarget(agent="a", adapter="claude"), AgentTarget(agent="a", adapter="claude", model="small")
A_PAID, B = AgentTarget(agent="a", adapter="claude", provider="paid"), AgentTarget(agent="b", adapter="codex")
FORGETFUL = AgentTarget(agent="script", resumes=False)


class AgentRun(PureRun):
    """A launch only starts. What it then does is for the test to say."""

    def __init__(self, *chain, targets=(A, A_SMALL, A_PAID, B), on_failure="escalate", **settings):
        supervised = Supervised(settings=SupervisionSettings(**settings), chain=chain, targets=list(targets))
        super().__init__(supervised=supervised, on_failure=on_failure)
        self.plans, self.alive, self.prompted, self.sent = [None], True, False, []

    def carry_out(self, order):
        if isinstance(order, RetryStep | Resume) and order.launch:
            assert not self.alive, "two launches at once"
            self.plans.append(order.plan)
            self.alive, self.prompted = True, False
            return Held(agent="running") if isinstance(order, Resume) else Done()
        if isinstance(order, Hold | Stop):
            if self.alive:
                self.end("stopped")
            return Held() if isinstance(order, Hold) else Done()
        return super().carry_out(order)

    def prompt(self, reply=False):
        plan = self.plans[-1]
        if not self.prompted:
            self.prompted = True
            self.sent += [plan.message] if plan and plan.message else []
            conversation = (plan and plan.conversation) or f"talk-{self.state.launch}"
            self.report(Launched(launch=self.state.launch, conversation=conversation))
        if reply:
            self.report(Replied(launch=self.state.launch))
        return self

    def end(self, how, **fields):
        self.alive = False
        self.report(Exited(launch=self.state.launch, how=how, **fields))

    def meets(self, kind, reset_in=None, message="it broke"):
        self.prompt()
        reset_at = reset_in and (self.clock + timedelta(seconds=reset_in)).isoformat()
        self.end("failed", failure=RunFailure(message=message), trouble=LaunchTrouble(kind=kind, reset_at=reset_at))
        self.settle()
        return self

    def sleeps(self):
        """Returns for how many minutes."""
        before, self.clock = self.clock, max(self.clock, self.run.wakes_at)
        self.take(self.run.wake(self.now()))
        self.settle()
        return round((self.clock - before).total_seconds() / 60)

    @property
    def target(self):
        return self.plans[-1].target
