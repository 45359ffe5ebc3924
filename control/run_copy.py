"""A private copy of a run, for looking at all of it and for trying a request out."""

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.journal import Action
from takeback.contract.models import Json
from takeback.contract.orders import Order, Revert
from takeback.contract.reports import Answer, Findings, Held, Moved, Part
from takeback.contract.run import Run, Step
from takeback.contract.state import Ask, RunState
from takeback.store.recorder import now


def described_as(action: Action, problem: str | None = None) -> Json:
    stuck = [problem] if problem else []
    named = {"id": action.id, "label": action.label, "kind": action.kind}
    return {**named, "paths": [], "git": [], "effects": [], "stuck": stuck, "notes": []}


class RunCopy:
    """It follows the real run's rules, because it is a `Run` too. As it stands, it copies a workflow's run."""

    def __init__(self, state: Json) -> None:
        self.run = Run(RunState.model_validate(state))
        self.state = self.run.state

    def unseal_all(self) -> None:
        return None

    def catch_up(self) -> None:
        return None

    def check(self, command: names.Command, fields: Json) -> Step:
        """Try a request out. Raises the refusal that the real run would give."""
        can = [names.spelling(each) for each in self.run.can()]
        ask = self.run.screen(command, fields, now())
        step = self.run.decide(ask, self._findings(ask), now()) if isinstance(ask, Ask) else Step(reply=ask)
        if step.reply and not step.reply.accepted:
            raise TakebackError(step.reply.code, step.reply.reason or "", can)
        return step

    def preview(self, command: names.Command, fields: Json) -> Json:
        """What a revert would do."""
        step = self.check(command, fields)
        spares = self.state.work is not None and self.state.work.spares
        stops_agent = not spares and (self.state.agent_live or bool(self.state.leftovers))
        actions, order = [], step.order
        staying = self.state.work.staying if self.state.work else []
        while order:
            answer, described = self._rehearse(order)
            actions += [described] if described else []
            order = self.run.report(answer, now()).order
        target = self.state.journal.base_checkpoint if command == "rollback" else None
        tried = {action["id"] for action in actions}
        left_out = self.state.journal.stuck_since_base if target else map(self.state.journal.get, staying)
        actions += [described_as(action, action.problem) for action in left_out if action.id not in tried]
        return {
            "dryRun": True,
            "runId": self.state.setup.run_id,
            "command": command,
            "checkpoint": target.public() if target else None,
            "attached": self.state.setup.attached,
            **({"conversation": True} if self.state.setup.label.startswith(names.CONVERSATION_LABEL) else {}),
            "inWorkflow": self.state.setup.in_workflow,
            "stopsAgent": stops_agent,
            "actions": actions,
        }

    def diff_of(self, action: Action, kind: str | None = None) -> list[str] | None:
        """The lines of an effect outside the workspace."""
        return None

    def _findings(self, ask: Ask) -> Findings:
        return Findings()

    def _rehearse(self, order: Order) -> tuple[Answer, Json | None]:
        if not isinstance(order, Revert):
            return Held(), None
        action = order.action
        notes = [action.effect.summary] if action.effect else []
        if action.outcome in ("running", "unknown"):
            notes.append("Its outcome is not known. If it may still land, it stays stuck after its compensation.")
        return Moved(taken=Part(for_good=True)), {**described_as(action), "notes": notes}
