"""A revert at the command line: find the run, preview, ask, request, and report what really happened."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.plain import Json
from takeback.contract.revert_result import RevertResult
from takeback.contract.text import printable
from takeback.control.cli.options import STUCK
from takeback.control.cli.revert_view import show_preview, show_result
from takeback.control.cli.session import Session, signed
from takeback.control.cli.views import show_next
from takeback.control.local import LocalOperator

RUNS_CONSIDERED = 50


@dataclass
class RevertFlow:
    session: Session
    command: names.Command
    dry_run: bool
    force: bool
    yes: bool
    reason: str | None
    no_wait: bool
    paths: tuple[str, ...] = ()
    action: str | list[str] | None = None
    kind: str | None = None
    to: str | None = None
    by_agent: bool = False

    async def undo(self, given: str | None) -> int:
        async with self.session.open_run(given) as (operator, run_id):
            try:
                return await self.perform(operator, run_id)
            except TakebackError as error:
                passable = given is None and self.action is None and error.code in ("nothing_to_do", "closed")
                older = await self._older_run(operator, run_id) if passable else None
                if older is None:
                    raise
            text = f"Run {run_id} has nothing left in effect. The run before it is {older['runId']} ({older['label']})."
            if not (self.yes or self.dry_run or self.session.screen.can_ask):
                raise TakebackError("confirmation_required", f"{text} Pass --yes, or --run {older['runId']}.")
            self.session.screen.note(text)
            return await self.perform(operator, older["runId"], ask=not self.yes)

    async def rollback(self, given: str | None) -> int:
        async with self.session.open_run(given) as (operator, run_id):
            return await self.perform(operator, run_id, ask=not self.yes)

    async def redo(self, given: str | None) -> int:
        async with self.session.open_run(given) as (operator, run_id):
            if given is None:
                reverted = [run for run in islice(self.session.runs_here(), RUNS_CONSIDERED) if run.has_reverted]
                statuses = [await _open_status(operator, run.spec.run_id) for run in reverted if not run.is_superseded]
                latest = [
                    (status["lastRevertAt"], status["runId"]) for status in statuses if status.get("lastRevertAt")
                ]
                run_id = max(latest, default=("", run_id))[1]
                if chosen := next((run for run in reverted if run.spec.run_id == run_id), None):
                    await operator.check_unmoved(chosen)
            return await self.perform(operator, run_id)

    async def _older_run(self, operator: LocalOperator, newest: str) -> Json | None:
        if (await operator.status(newest))["anythingInEffect"]:
            return None
        for run in islice(self.session.runs_here(), 1, RUNS_CONSIDERED):
            status = {} if run.is_superseded else await _open_status(operator, run.spec.run_id)
            if status.get("attached"):  # Its newest edits are in no action yet.
                with suppress(TakebackError):
                    async with self.session.replica(operator, run.spec.run_id) as replica:
                        replica.catch_up()
                    status["anythingInEffect"] = replica.state.journal.anything_in_effect
            if status.get("anythingInEffect"):
                await operator.check_unmoved(run)
                return status
        return None

    async def perform(self, operator: LocalOperator, run_id: str, ask: bool = False) -> int:
        screen = self.session.screen
        paths = [printable(path) for path in self.session.absolute(self.paths)]
        selectors = {"paths": paths, "action": self.action, "kind": self.kind, "to": self.to and printable(self.to)}
        fields = signed(self.reason, force=self.force, byAgent=self.by_agent or None, **selectors)
        approved = None
        while self.dry_run or ask:
            async with self.session.replica(operator, run_id) as replica:
                preview = replica.preview(self.command, fields)
            if preview == approved:
                break
            if approved:
                screen.line(("Things have changed while you were reading.", "bold yellow"))
            show_preview(screen, preview, in_full=self.dry_run)
            if self.dry_run:
                screen.result(preview)
                screen.line(("This was a dry run: nothing was changed.", "dim"))
                return STUCK if any(action["stuck"] for action in preview["actions"]) else 0
            if not screen.can_ask:
                reason = "Nothing was changed. With no terminal, pass --yes."
                raise TakebackError("confirmation_required", reason, (await operator.status(run_id))["can"])
            screen.confirm("Go ahead?")
            approved = preview
            if preview["stopsAgent"]:  # It never holds still, and the preview has said so.
                if preview["checkpoint"]:
                    fields.setdefault("to", preview["checkpoint"]["label"])
                break
        reply = await operator.request(run_id, self.command, fields)
        if self.no_wait:
            screen.result({**reply, "runId": run_id})
            screen.line(f"The {self.command} is accepted. `takeback status` shows how it goes.")
            return 0
        return await report_revert(self.session, operator, run_id, reply)


async def _open_status(operator: LocalOperator, run_id: str) -> Json:
    with suppress(TakebackError):
        status = await operator.status(run_id)
        return {} if status["closed"] else status
    return {}


async def report_revert(session: Session, operator: LocalOperator, run_id: str, reply: Json) -> int:
    from takeback.control.revert_results import await_result

    screen = session.screen
    with screen.waiting("Reverting"):
        result = await await_result(operator, run_id, reply["eventId"])
    status = await operator.status(run_id)
    made_no_move = not result.actions and all(stuck.irreversible for stuck in result.stays)
    if made_no_move and status.get("kind") == "conversation":
        await _tell_agent(operator, result)
    screen.result({**reply, **result.public()})
    show_result(screen, result, status)
    show_next(screen, status, session.flag_for(run_id))
    return 0 if result.complete else STUCK


async def _tell_agent(operator: LocalOperator, result: RevertResult) -> None:
    """The worker does that with a revert's last move, and this one has made none."""
    from takeback.effects import moves

    with suppress(TakebackError):
        for stuck in result.stays:
            moves.note_stuck(await operator.stored_run(result.run_id), stuck.id, stuck.label, stuck.problem)
