"""Undo, rollback and redo: find the run, preview, confirm, send the request, and show what really happened."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.rules.revert import selection_in_conversation
from takeback.contract.text import printable
from takeback.contract.views.revert_result import RevertResult, of_several
from takeback.control.client.local import LocalOperator
from takeback.control.client.revert_results import await_result
from takeback.control.operations import earlier_runs
from takeback.control.operations.exit_status import STUCK
from takeback.control.operations.session import Session, signed
from takeback.control.output.revert import show_preview, show_result
from takeback.control.output.run import show_next
from takeback.effects.agent_calls.authors import is_an_agents_process, own_conversation
from takeback.store.runs.stored_run import newest_called


@dataclass
class RevertOperation:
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
                may_try_earlier_run = (
                    given is None and self.action is None and error.code in ("nothing_to_do", "closed")
                )
                has_nothing_left = may_try_earlier_run and not (await operator.status(run_id))["anythingInEffect"]
                older = await earlier_runs.with_changes(self.session, operator) if has_nothing_left else None
                if older is None:
                    raise await self._with_hint(error, operator, given) from None
            text = f"Run {run_id} has nothing left in effect. The run before it is {older['runId']} ({older['label']})."
            may_proceed = self.yes or self.dry_run or self.session.screen.can_ask
            if not may_proceed:
                raise TakebackError("confirmation_required", f"{text} Pass --yes, or --run {older['runId']}.")
            self.session.screen.note(text)
            return await self.perform(operator, older["runId"], ask=not self.yes)

    async def rollback(self, given: str | None) -> int:
        async with self.session.open_run(given) as (operator, run_id):
            if self.to and not given and (runs := await earlier_runs.runs_back_to(self.session, operator, self.to)):
                self.session.screen.note(f"{self.to} is a checkpoint of an earlier run in this folder, {runs[-1]}.")
                if runs[1:]:
                    return await self._roll_back_runs(operator, runs)
                self.session.screen.run_id = runs[0]
                return await self.perform(operator, runs[0], ask=not self.yes)
            try:
                status = await self.perform(operator, run_id, ask=not self.yes)
            except TakebackError as error:
                raise await self._with_hint(error, operator, given) from None
            if hint := await earlier_runs.hint(self.session, operator, given, depth=2):
                self.session.screen.note(hint)
            return status

    async def _with_hint(self, error: TakebackError, operator: LocalOperator, given: str | None) -> TakebackError:
        found_nothing = error.code in ("nothing_to_do", "unknown_action", "unknown_checkpoint", "unmatched")
        hint = await earlier_runs.hint_for_refusal(self.session, operator) if found_nothing and not given else ""
        return TakebackError(error.code, f"{error.reason} {hint}", error.can) if hint else error

    async def _roll_back_runs(self, operator: LocalOperator, runs: list[str]) -> int:
        """Roll several runs back: each to its start, and the last to the checkpoint.

        All are previewed first, so a refusal changes nothing.
        """
        screen = self.session.screen
        fields = self._fields()
        requests = {id: fields if id == runs[-1] else {**fields, "to": names.START_CHECKPOINT} for id in runs}
        previews: list[Json] = []
        earlier = None
        for id in runs:
            await self._check_who_forces(operator, id, requests[id])
            async with self.session.preview_run(operator, id) as preview_run:
                preview_run.continue_from(earlier)
                earlier = preview_run
                try:
                    previews.append(preview_run.preview("rollback", requests[id]))
                except TakebackError as error:
                    if error.code != "nothing_to_do" or id != runs[-1]:
                        raise
                    del requests[id]  # It is there already.
        for preview in previews if self.dry_run or not self.yes else ():
            show_preview(screen, preview, self.dry_run, self.session.flag_for(preview["runId"]))
        if self.dry_run:
            actions = [action for preview in previews for action in preview["actions"]]
            kept = list({each["path"]: each for preview in previews for each in preview["kept"]}.values())
            return self._end_dry_run({**previews[-1], "actions": actions, "kept": kept, "runs": previews})
        if not self.yes:
            await self._confirm(operator, runs[0])
        results: list[RevertResult] = []
        for id, request in requests.items():
            reply = await operator.request(id, "rollback", request)
            if self.no_wait and id == runs[-1]:
                return self._end_accepted(reply, id)
            with screen.waiting("Reverting"):
                results.append(result := await await_result(operator, id, reply["eventId"]))
            if id != runs[-1] or not all(each.complete for each in results):
                result.checkpoint = None
            screen.line((f"In run {id}:", "bold"))
            show_result(screen, result, await operator.status(id), self.session.flag_for(id))
        screen.result({**reply, **of_several(results).public(), "runs": [each.public() for each in results]})
        screen.line(("`takeback redo` works on one run at a time.", "dim"))
        return 0 if all(each.complete for each in results) else STUCK

    async def redo(self, given: str | None) -> int:
        async with self.session.open_run(given) as (operator, run_id):
            if given is None:
                reverted = [
                    run for run in islice(self.session.runs_here(), earlier_runs.RUNS_CONSIDERED) if run.has_reverted
                ]
                statuses = [
                    await earlier_runs.open_status(operator, run.spec.run_id)
                    for run in reverted
                    if not run.is_superseded
                ]
                latest = [
                    (status["lastRevertAt"], status["runId"]) for status in statuses if status.get("lastRevertAt")
                ]
                run_id = max(latest, default=("", run_id))[1]
                if chosen := next((run for run in reverted if run.spec.run_id == run_id), None):
                    await operator.check_unmoved(chosen)
            return await self.perform(operator, run_id)

    def _fields(self) -> Json:
        paths = [printable(path) for path in self.session.absolute(self.paths)]
        selectors = {"paths": paths, "action": self.action, "kind": self.kind, "to": self.to and printable(self.to)}
        return signed(self.reason, force=self.force, byAgent=self.by_agent or None, **selectors)

    async def _own_selectors(self, operator: LocalOperator, run_id: str) -> Json:
        """Return the selectors for an agent that gave none.

        Where conversations share a run, it means its own turn or action.
        """
        selects_nothing = self.command != "redo" and not (self.to or self.action or self.paths or self.kind)
        run = newest_called(self.session.home, run_id) if selects_nothing else None
        own = run and run.folder.exists() and run.attached and own_conversation(run.log.state())
        if not own:
            return {}
        async with self.session.preview_run(operator, run_id) as preview_run:
            preview_run.catch_up()
        journal = preview_run.state.journal
        if all(action.goes_with(own) for action in journal.actions):
            return {}
        in_effect = [a for a in journal.actions if a.in_effect and a.goes_with(own) and not a.doubtful]
        if not in_effect:
            raise TakebackError("nothing_to_do", "Nothing to do: no change of this conversation is in effect.")
        if self.command == "undo":
            return {"action": in_effect[-1].id}
        return {"to": selection_in_conversation.turn_to_roll_back(journal, self.force, own).id}

    async def _check_who_forces(self, operator: LocalOperator, run_id: str, fields: Json) -> None:
        """Refuse an agent's --force on a database that was only found.

        An agent reads the command that a revert prints, and has a shell.
        """
        is_forced_by_agent = self.force and not self.dry_run and is_an_agents_process(self.session.home)
        if not is_forced_by_agent:
            return
        async with self.session.preview_run(operator, run_id) as preview_run:
            preview_run.catch_up()
            preview_run.load_archive()
            if not any(action.found for action in preview_run.state.journal.actions):
                return
            preview = preview_run.preview(self.command, fields)
        if preview.get("more") or any(action.get("found") for action in preview["actions"]):
            reason = "Only a person may force the changes of a database that is not tracked. Tell them what you need."
            raise TakebackError("person_only", reason)

    async def perform(self, operator: LocalOperator, run_id: str, ask: bool = False) -> int:
        screen = self.session.screen
        fields = {**self._fields(), **await self._own_selectors(operator, run_id)}
        await self._check_who_forces(operator, run_id, fields)
        approved = None
        while self.dry_run or ask:
            async with self.session.preview_run(operator, run_id) as preview_run:
                preview = preview_run.preview(self.command, fields)
            if preview == approved:
                break
            if approved:
                screen.line(("Things have changed while you were reading.", "bold yellow"))
            show_preview(screen, preview, self.dry_run, self.session.flag_for(run_id))
            if self.dry_run:
                return self._end_dry_run(preview)
            await self._confirm(operator, run_id)
            approved = preview
            if preview["stopsAgent"]:  # It never holds still, and the preview has said so.
                if preview["checkpoint"]:
                    fields.setdefault("to", preview["checkpoint"]["label"])
                break
        reply = await operator.request(run_id, self.command, fields)
        if self.no_wait:
            return self._end_accepted(reply, run_id)
        return await report_revert(self.session, operator, run_id, reply)

    async def _confirm(self, operator: LocalOperator, run_id: str) -> None:
        if not self.session.screen.can_ask:
            reason = "Nothing was changed. With no terminal, pass --yes."
            raise TakebackError("confirmation_required", reason, (await operator.status(run_id))["can"])
        self.session.screen.confirm("Go ahead?")

    def _end_dry_run(self, preview: Json) -> int:
        self.session.screen.result(preview)
        self.session.screen.line(("This was a dry run: nothing was changed.", "dim"))
        return STUCK if any(action["stuck"] for action in preview["actions"]) else 0

    def _end_accepted(self, reply: Json, run_id: str) -> int:
        self.session.screen.result({**reply, "runId": run_id})
        self.session.screen.line(f"The {self.command} is accepted. `takeback status` shows how it goes.")
        return 0


async def report_revert(session: Session, operator: LocalOperator, run_id: str, reply: Json) -> int:
    screen = session.screen
    with screen.waiting("Reverting"):
        result = await await_result(operator, run_id, reply["eventId"])
    status = await operator.status(run_id)
    reverted_nothing = not result.actions and all(stuck.irreversible for stuck in result.stays)
    if reverted_nothing and status.get("kind") == "conversation":
        await _tell_agent(operator, result)
    screen.result({**reply, **result.public()})
    show_result(screen, result, status, flag := session.flag_for(run_id))
    show_next(screen, status, flag, said=frozenset({"undo --force"} if result.found_undo else ()))
    return 0 if result.complete else STUCK


async def _tell_agent(operator: LocalOperator, result: RevertResult) -> None:
    """Leave the agent a note of what is stuck.

    The worker does that with a revert's last action, and this one reverted none.
    """
    from takeback.effects.tracking import revert_status

    with suppress(TakebackError):
        for stuck in result.stays:
            revert_status.note_stuck(await operator.stored_run(result.run_id), stuck.id, stuck.label, stuck.problem)
