"""A small bank whose compensation can be given a flaw, and a workflow that follows a plan."""

import asyncio
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.exceptions import ActivityError, ApplicationError

from takeback import Call, checkpoint, current_key, irreversible, read_only, recoverable, reversible


class Bank:
    def __init__(self, flaw=None):
        self.flaw, self.balances, self.paid, self.letters, self.refunds = flaw, {"ada": 0, "bob": 0}, set(), [], []

    @activity.defn
    async def refund(self, call: Call) -> None:
        who, known = call.args["who"], call.key in self.paid
        self.refunds.append((who, call.completed, known))
        if self.flaw == "fails" or (self.flaw == "fails when repeated" and not known):
            raise ApplicationError("no such payment", non_retryable=True)
        if self.flaw == "does nothing" or (self.flaw == "needs the result" and not call.completed):
            return
        if known or self.flaw == "not idempotent" or (self.flaw == "takes the step for done" and not call.completed):
            self.balances[who] -= 1
        self.paid.discard(call.key)

    @reversible(undo=refund, retry="safe", label="Pay {who}")
    @activity.defn
    async def pay(self, who: str, reference: str = "") -> None:
        if current_key() not in self.paid:
            self.balances[who] += 1
            self.paid.add(current_key())

    @irreversible(label="Write to {who}")
    @activity.defn
    async def write_to(self, who: str) -> None:
        self.letters.append(who)

    @read_only(label="Audit {who}")
    @activity.defn
    async def audit(self, who: str) -> int:
        if who == "for ever":
            await asyncio.Future()
        return len(self.refunds)

    @activity.defn
    async def gossip(self, who: str) -> None:
        pass

    @activity.defn
    async def credit(self, who: str) -> None:
        self.balances["credit"] = who

    @activity.defn
    async def cancel_loan(self, call: Call) -> None:
        if call.completed or self.flaw != "needs the result":
            self.balances.pop("credit", None)

    @property
    def activities(self):
        return [self.pay, self.write_to, self.audit, self.gossip, self.credit, self.cancel_loan]


async def follow(plan):
    """A list within the plan runs in parallel."""
    for line in plan:
        await (asyncio.gather(*map(do, line)) if isinstance(line, list) else do(line))


async def do(line):
    verb, _, rest = line.partition(" ")
    options = {"start_to_close_timeout": timedelta(minutes=5)}
    match verb:
        case "try" | "bungle":
            first, _, fallback = rest.partition(" else ")
            try:
                await do(first)
            except ActivityError:
                await do({}[fallback] if verb == "bungle" else fallback)
        case "child":
            name, *lines = rest.split(",")
            await workflow.execute_child_workflow(name, lines)
        case "abandon":
            abandon = workflow.ParentClosePolicy.ABANDON
            child = await workflow.start_child_workflow(rest, [], parent_close_policy=abandon)
            await workflow.get_external_workflow_handle(child.id).signal("nudge")
        case "at-first":
            if await do("audit refunds") < 2:
                await do(rest)
        case "checkpoint":
            checkpoint(rest)
        case "local":
            await workflow.execute_local_activity("pay", rest, **options)
        case "unique":
            await workflow.execute_activity("pay", args=[rest, str(workflow.uuid4())], **options)
        case _:
            return await workflow.execute_activity(verb, rest, **options)


@recoverable
@workflow.defn
class Payroll:
    @workflow.run
    async def run(self, plan: list) -> None:
        await follow(plan)


@recoverable(on_failure="rollback")
@workflow.defn
class PayrollSaga:
    @workflow.run
    async def run(self, plan: list) -> None:
        await follow(plan)


@reversible(undo=Bank.cancel_loan)
@workflow.defn
class Loan:
    """One step as a whole."""

    @workflow.run
    async def run(self, plan: list) -> None:
        await follow(plan)


@workflow.defn
class Idler:
    @workflow.run
    async def run(self, plan: list) -> None:
        await workflow.wait_condition(lambda: False)


@recoverable
@workflow.defn
class Teller:
    @workflow.run
    async def run(self) -> None:
        await workflow.wait_condition(lambda: False)

    @workflow.update
    async def ask(self, line: str) -> None:
        await do(line)


@recoverable(on_failure="rollback")
@workflow.defn
class TellerSaga(Teller):
    @workflow.run
    async def run(self) -> None:
        await super().run()
