"""The requests that are no reverts: retry, takeover, handle, hand-back, resume, approve, reject and the rest.

Each is sent to one run or to many. The operation waits until it is confirmed, and says where that leaves the run.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Literal

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.event_ids import NO_QUESTION, flag_naming
from takeback.contract.json_type import Json
from takeback.contract.text import count, some
from takeback.control.client.local import LocalOperator
from takeback.control.client.operator import polling
from takeback.control.operations import next_pass
from takeback.control.operations.exit_status import FAILED, INTERRUPTED, STUCK
from takeback.control.operations.seen_events import SeenEvents, Subject
from takeback.control.operations.session import Session, signed
from takeback.control.operations.status_announcer import StatusAnnouncer
from takeback.control.output.close import what_it_ends, what_it_sends
from takeback.control.output.next_pass import lines_afterwards, preview_lines
from takeback.control.output.run import agent_word, show_end_of_launch, show_end_of_retry, show_how_to_open, show_next
from takeback.control.output.screen import Screen
from takeback.control.output.stored_output import OutputPrinter

_AT_ONCE = 8
_ENDED_BY_A_CLOSE = ("held", "heldCount", "sendsHeld", "owed", "owedCount")

ShowOutcome = Callable[[LocalOperator, str, Json], Awaitable[int]]
Prepare = Callable[[LocalOperator, str], Awaitable[Json]]
"""It is called before a request to one run, and returns more fields for that."""

_NAMED_BY: dict[names.Command, Subject] = {
    "retry": "failure",
    "message": "question",
    "resume": "question",
    "approve": "approval",
    "reject": "approval",
}


@dataclass
class InterventionOperation:
    session: Session
    started: datetime
    run_id: str | None
    reason: str | None
    no_wait: bool
    query: str | None = None
    dry_run: bool = False
    replay: tuple[str, ...] = ()

    @cached_property
    def _seen(self) -> SeenEvents:
        return SeenEvents(self.session.home)

    async def retry(self, force: bool, fresh: bool, if_failure: str | None) -> int:
        printer = None

        async def prepare(operator: LocalOperator, run_id: str) -> Json:
            nonlocal printer
            failure = if_failure or self._seen.failure_meant(await operator.status(run_id), self.started)
            with suppress(TakebackError):
                printer = OutputPrinter((await operator.stored_run(run_id)).output, self.session.screen, from_end=True)
            return {"ifFailure": failure} if failure else {}

        async def show_outcome(operator: LocalOperator, run_id: str, reply: Json) -> int:
            if (status := await operator.status(run_id)).get("waitsForOwed"):  # That may take hours.
                self._result(reply, status, ok=False)
                self.session.screen.line("The retry is accepted, and goes ahead once nothing is owed.")
                return STUCK
            waiting = asyncio.ensure_future(_await_outcome(operator, run_id, reply))
            announcing = asyncio.ensure_future(self._announce_waits(operator, run_id))
            waiting.add_done_callback(lambda _: announcing.cancel())
            interrupted = False
            while not waiting.done():
                try:
                    await asyncio.wait([waiting], timeout=0.05)
                except asyncio.CancelledError:  # Ctrl-C cancels a retry, as it does a first run.
                    if task := asyncio.current_task():
                        task.uncancel()
                    interrupted = True
                    await operator.request(run_id, "cancel", signed("Interrupted at its terminal."))
                if printer and not self.session.screen.as_json:
                    printer.print_more(last=waiting.done())
            outcome, status = waiting.result()
            ok = outcome["type"] == names.RETRIED
            self._result(reply, status, ok=ok)
            show = show_end_of_retry if status.get("inWorkflow") else show_end_of_launch
            show(self.session.screen, status, self.session.flag_for(run_id))
            return 0 if ok else INTERRUPTED if interrupted else FAILED

        return await self._send(
            "retry", {"force": force, "fresh": fresh or None, "ifFailure": if_failure}, show_outcome, prepare
        )

    async def _announce_waits(self, operator: LocalOperator, run_id: str) -> None:
        """Say what a retry waits for, which may be a usage limit or a person."""
        announcer = StatusAnnouncer(self.session, run_id)
        with suppress(TakebackError):
            while True:
                await asyncio.sleep(1)
                status = await operator.status(run_id)
                if (status.get("wait") or status.get("approvals")) and status["state"] == "retrying":
                    announcer.announce(status)

    async def takeover(self) -> int:
        def words(outcome: Json, status: Json) -> str:
            items = f" Open items: {', '.join(status['openItems'])}." if status["openItems"] else ""
            if status.get("inWorkflow"):
                flying = (
                    f" Still in flight: {', '.join(status['inFlight']) or 'a child'}." if not outcome["gated"] else ""
                )
                return f"Taken over. The workflow starts no step until you hand it back.{flying}{items}"
            if status.get("kind") == "conversation":
                return f"Taken over. The agent can change nothing until you hand it back.{items}"
            if not outcome["gated"]:
                return "Taken over. Nothing stops other programs from writing here, but changes from now on are yours."
            if status["agent"].get("conversationId"):
                return f"Taken over. The agent is not running, and changes from now on are yours.{items}"
            frozen = " The command is frozen." if status["agent"]["status"] == "held" else ""
            return f"Taken over.{frozen} Changes from now on are yours.{items}"

        return await self._send("takeover", {}, self._outcome_printer(words, show_how_to_open))

    async def handle(self, items: list[str], handled: bool) -> int:
        async with self.session.open_run(self.run_id) as (operator, run_id):
            status = await operator.status(run_id)
            # An unknown item goes first, so that a typing error ticks nothing.
            for item in sorted(items, key=lambda item: item in status["openItems"]):
                reply = await operator.request(run_id, "handle", signed(self.reason, id=item, handled=handled))
            status = await operator.status(run_id)
        left = [item for item in status["openItems"] if item not in status["handled"]]
        self._result(reply, status, handled=status["handled"])
        self.session.screen.line(f"Still open: {', '.join(left)}." if left else "Every item is handled.")
        show_next(self.session.screen, status, self.session.flag_for(run_id))
        return 0

    async def hand_back(self, tick_all: bool, fields: Json) -> int:
        async def tick(operator: LocalOperator, run_id: str) -> Json:
            for item in (await operator.status(run_id))["openItems"] if tick_all else ():
                await operator.request(run_id, "handle", signed(self.reason, id=item))
            return {}

        def words(outcome: Json, status: Json) -> str:
            if status.get("workflowEnded") and status["agent"]["status"] == "stopped":
                return "Handed back. The workflow has ended without success, and does not go on."
            return "Handed back." + (
                f" The {agent_word(status)} goes on." if status["agent"]["status"] in ("starting", "running") else ""
            )

        if self.dry_run:
            return await next_pass.dry_run(self.session, self.run_id, "hand_back", self._signed(fields), tick_all)
        return await self._send("hand_back", fields, self._outcome_printer(words), tick)

    async def resume(self, if_question: str | None, force: bool = False) -> int:
        def words(_: Json, status: Json) -> str:
            when = " once nothing is owed" if status.get("waitsForOwed") else ""
            return f"The {agent_word(status)} goes on{when}, in the background."

        fields = {"ifQuestion": if_question, "force": force or None}
        if self.dry_run:
            return await next_pass.dry_run(self.session, self.run_id, "resume", self._signed(fields), ticks=False)
        prepare = None if if_question else self._name_question
        return await self._send("resume", fields, self._outcome_printer(words), prepare)

    async def _name_question(self, operator: LocalOperator, run_id: str) -> Json:
        status = await operator.status(run_id)
        has_conversation = "name" in status["agent"] and "question" in status
        return {"ifQuestion": self._seen.question_meant(status, self.started)} if has_conversation else {}

    async def decide(self, command: Literal["approve", "reject"], action: str | list[str] | None) -> int:
        async def name_step(operator: LocalOperator, run_id: str) -> Json:
            meant = self._seen.approval_meant(await operator.status(run_id), self.started)
            return {"action": meant} if meant else {"ifWaiting": []}

        def words(outcome: Json, status: Json) -> str:
            labels = {each["id"]: f"{each['id']} ({each['label']})" for each in status["actions"]}
            steps = some((labels.get(id, id) for id in outcome["actionIds"]), 8)
            if command == "reject":
                return f"Rejected {steps}."
            is_held = status["agent"]["status"] in ("held", "waiting")
            return f"Approved {steps}.{' The workflow is held, so nothing starts yet.' * is_held}"

        return await self._send(
            command, {"action": action}, self._outcome_printer(words), None if action else name_step
        )

    async def message(self, text: str | None, auto_run: bool | None, if_question: str | None) -> int:
        def words(outcome: Json, status: Json) -> str:
            if text and not outcome["queued"]:
                return "Sent. The agent goes on, in the background."
            waiting = count(len(status["messages"]), "message")
            how = "when the agent has finished its turn" if status["autoRun"] else "with `takeback resume`"
            how = "after the hand-back" if status["state"] == "taken-over" and status["autoRun"] else how
            how = "after `takeback retry`" if status["failure"] and status["state"] == "escalated" else how
            return f"{waiting} queued. The next one is sent {how}."

        fields = {"text": text, "autoRun": auto_run, "ifQuestion": if_question}
        may_answer = text is not None and auto_run is not False
        prepare = self._name_question if may_answer and not if_question else None
        return await self._send("message", fields, self._outcome_printer(words), prepare)

    async def cancel(self, rollback: bool) -> int:
        kept = self._outcome_printer(
            lambda _, status: f"Cancelled {status['runId']}. Nothing runs now, and its changes are kept."
        )

        async def rolled_back(operator: LocalOperator, run_id: str, reply: Json) -> int:
            from takeback.control.operations.revert import report_revert

            _, status = await _await_outcome(operator, run_id, reply)
            self.session.screen.line(f"Cancelled {run_id}.")
            if request := await _rollback_after(operator, run_id, reply):
                return await report_revert(self.session, operator, run_id, {**reply, "eventId": request})
            refused = status["refusals"][-1]
            if refused["code"] == "nothing_to_do":
                return await kept(operator, run_id, reply)
            raise TakebackError(refused["code"], f"The run is cancelled, but not rolled back. {refused['reason']}")

        try:
            return await self._send("cancel", {"rollback": rollback}, rolled_back if rollback else kept)
        except TakebackError as error:
            if error.code == "closed" and await self._stop_orphan():
                reason = (
                    "The run has closed in Temporal, so it cannot be rolled back. Its command is stopped now. "
                    "`takeback export --at start DEST` still gives its files as they were."
                )
                if rollback:
                    raise TakebackError("closed", reason) from None
                self.session.screen.result({"accepted": True, "code": "ok", "reason": reason, "eventId": None})
                self.session.screen.line(reason)
                return 0
            raise

    async def _stop_orphan(self) -> bool:
        """Stop the command of a run that has closed, and say whether there was one.

        The run was closed while its machine was away, or was terminated and cannot be revived.
        """
        from takeback.supervision.process import control, launch

        async with self.session.open_run(self.run_id) as (operator, run_id):
            if (await operator.status(run_id)).get("inWorkflow"):
                return False
            run = await operator.stored_run(run_id)
        if launch.is_over(run.log.state()):
            return False
        control.stop(run)
        return True

    async def close(self) -> int:
        screen = self.session.screen

        async def show_outcome(operator: LocalOperator, run_id: str, reply: Json) -> int:
            for line in what_it_sends(reply["onClose"]):
                screen.line(line)
            closed, status = await _await_close(operator, run_id, reply)
            for each in closed["deliveries"]:
                screen.line(f"{each['actionId']}: {each['problem'] or each['summary']}")
            self._result(closed, status)
            screen.line(f"Closed {run_id}. {names.CLOSING_NOTE}")
            for line in what_it_ends(closed["onClose"], run_id):
                screen.line(line)
            has_given_up = (closed["onClose"] or {}).get("owedCount")
            return 0 if _all_mail_was_sent(closed, status) and not has_given_up else STUCK

        return await self._send("close", {}, show_outcome)

    def _outcome_printer(
        self, words: Callable[[Json, Json], str], more: Callable[[Screen, Json], None] | None = None
    ) -> ShowOutcome:
        async def show_outcome(operator: LocalOperator, run_id: str, reply: Json) -> int:
            outcome, status = await _await_outcome(operator, run_id, reply)
            if problem := outcome["payload"].get("problem"):
                raise TakebackError(
                    "host_failed", f"The {agent_word(status)} could not go on. {problem}", status["can"]
                )
            self._result(reply, status)
            self.session.screen.line(words(outcome["payload"], status))
            if more:
                more(self.session.screen, status)
            show_next(self.session.screen, status, self.session.flag_for(run_id))
            return 0

        return show_outcome

    def _result(self, reply: Json, status: Json, **more: object) -> None:
        self._seen.note(status, ("failure",))  # A question is not among what is printed.
        self._seen.settle(status["runId"], "question")
        shown = {key: status[key] for key in ("runId", "state", "closed", "agent", "failure", "openItems", "can")}
        self.session.screen.result({**reply, **shown, **more})

    def _signed(self, fields: Json) -> Json:
        return signed(self.reason, **fields, replay=list(self.replay) or None)

    async def _send(
        self, command: names.Command, fields: Json, show_outcome: ShowOutcome, prepare: Prepare | None = None
    ) -> int:
        fields = self._signed(fields)
        if self.query or self.dry_run:
            return await self._send_to_many(command, fields)
        async with self.session.open_run(self.run_id) as (operator, run_id):
            try:
                more = await prepare(operator, run_id) if prepare else {}
                facts = await _facts_before(operator, run_id, command, fields)
                reply = await operator.request(run_id, command, fields | more) | facts
            except TakebackError as error:
                if error.code not in ("stale_failure", "stale_question"):
                    raise
                raise self._with_next_step(error, command, await operator.status(run_id)) from None
            if command in _NAMED_BY:
                self._seen.settle(run_id, _NAMED_BY[command])
            for line in lines_afterwards(reply) if "dropped" in reply else ():
                self.session.screen.line(line)
            if not self.no_wait:
                return await show_outcome(operator, run_id, reply)
        self.session.screen.result({**reply, "runId": run_id})
        self.session.screen.line(f"The {names.spelling(command)} is accepted. `takeback status` shows how it goes.")
        for line in _consequences(reply, run_id):
            self.session.screen.line(line)
        return 0

    def _with_next_step(self, error: TakebackError, command: names.Command, status: Json) -> TakebackError:
        """Add what is open now to a refusal of a request that came too late, and the command that would name it."""
        self._seen.note(status)
        reason = error.reason
        if command == "retry" and status["failure"]:
            reason += f" It is now: {status['failure']['message']}"
        if words := _arguments_to_resend(command, status):
            flag = self.session.flag_for(status["runId"])
            reason += f" Nothing was sent. To go ahead now: takeback {command}{flag}{words}"
        return TakebackError(error.code, reason, error.can)

    async def _send_to_many(self, command: names.Command, fields: Json) -> int:
        screen = self.session.screen
        slots = asyncio.Semaphore(_AT_ONCE)
        only = None if self.query else self.session.choose_run(self.run_id)

        async def send(run_id: str) -> Json:
            async with slots:
                try:
                    return {"runId": run_id, **await self._send_quietly(operator, run_id, command, fields)}
                except TakebackError as error:
                    return {"runId": run_id, "accepted": False, "code": error.code, "reason": error.reason}

        async with self.session.connect(not only or await self.session.needs_worker(only)) as operator:
            ids = [only] if only else [run["runId"] for run in await operator.runs(self.query) if not run["closed"]]
            results = await asyncio.gather(*map(send, ids))
        screen.result({"dryRun": self.dry_run, "runs": results})
        for result in results:
            done = f"would {command}" if self.dry_run else "accepted" if self.no_wait else "done"
            screen.line((result["runId"], "bold"), "  ", (result["reason"], "red") if result["reason"] else done)
            next_lines = (preview_lines if self.dry_run else lines_afterwards)(result) if "dropped" in result else []
            for line in [*_consequences(result, result["runId"]), *next_lines]:
                screen.line(f"  {line}")
        if not results:
            screen.note("No open run matches.")
        troubles = {result["code"] for result in results} - {"ok"}
        only_lists = self.dry_run and self.query
        return 0 if only_lists or not troubles else STUCK if troubles == {"stuck"} else FAILED

    async def _rehearse(self, operator: LocalOperator, run_id: str, command: names.Command, fields: Json) -> Json:
        """Refuse a request as the run would, or return the facts for its reply."""
        if command in next_pass.GOING_ON:
            status = await operator.rehearse(run_id, command, fields)
            await next_pass.check(self.session, operator, run_id, status, command, fields)
            return next_pass.preview_in(status)
        async with self.session.preview_run(operator, run_id) as preview_run:
            preview_run.check(command, fields)
        return await _facts_before(operator, run_id, command, fields)

    async def _send_quietly(self, operator: LocalOperator, run_id: str, command: names.Command, fields: Json) -> Json:
        if self.dry_run:
            facts = await self._rehearse(operator, run_id, command, fields)
            return {"accepted": True, "code": "ok", "reason": None, **facts}
        facts = await _facts_before(operator, run_id, command, fields)
        reply = await operator.request(run_id, command, fields) | facts
        if self.no_wait:
            return reply
        if command == "close":
            closed, status = await _await_close(operator, run_id, reply)
            unsent = {"code": "stuck", "reason": "Closed, but not all of its mail was sent."}
            return closed if _all_mail_was_sent(closed, status) else closed | unsent
        outcome, status = await _await_outcome(operator, run_id, reply)
        if outcome["type"] == names.FAILED:
            return {**reply, "code": "failed", "reason": outcome["payload"]["message"]}
        if fields.get("rollback") and status["state"] != "restored":
            return {**reply, "code": "failed", "reason": f"Not rolled back. {status['refusals'][-1]['reason']}"}
        if fields.get("rollback") and (stuck := set(status["openItems"]) - {names.FAILURE_ITEM}):
            return {**reply, "code": "stuck", "reason": f"Stuck: {', '.join(sorted(stuck))}"}
        return reply


def _arguments_to_resend(command: names.Command, status: Json) -> str | None:
    """Return the arguments with which a command names what is open now, or None if the run would not take it."""
    naming = flag_naming(command, status)
    if command == "retry" and command not in status["can"]:
        has_moved_on = status["state"] in ("retrying", "taken-over") or status["closed"] or status.get("workflowEnded")
        return f"{naming} --force --reason REASON" if status["failure"] and not has_moved_on else None
    if command not in status["can"]:
        return None
    naming = naming or f" --if-question {NO_QUESTION}"
    return f"{naming} TEXT" if command == "message" else naming


async def _await_outcome(operator: LocalOperator, run_id: str, reply: Json) -> tuple[Json, Json]:
    """Wait for a request's outcome and for whatever follows from it. Returns the outcome and the status."""
    outcome = await operator.outcome(run_id, reply["eventId"])
    async for _ in polling():
        status = await operator.status(run_id)
        if not status["pending"]:
            break
    return outcome, status


async def _facts_before(operator: LocalOperator, run_id: str, command: names.Command, fields: Json) -> Json:
    """Return the facts for a request's reply that can no longer be asked once it has been carried out."""
    if command in next_pass.GOING_ON:
        own = sorted(fields.keys() & {"replay", "force", "result", "raise"})
        return next_pass.preview_in(await operator.rehearse(run_id, command, {key: fields.get(key) for key in own}))
    return {"onClose": (await operator.status(run_id)).get("onClose")} if command == "close" else {}


def _consequences(reply: Json, run_id: str) -> list[str]:
    return [*what_it_sends(reply.get("onClose")), *what_it_ends(reply.get("onClose"), run_id)]


async def _await_close(operator: LocalOperator, run_id: str, reply: Json) -> tuple[Json, Json]:
    """Wait until a run has closed. Returns the reply with what came of it, and the last status."""
    await operator.wait_until_closed(run_id)
    _, status = await _await_outcome(operator, run_id, reply)
    if facts := reply["onClose"]:  # A close waits for a revert, which changes what there is to undo.
        facts = status["onClose"] | {key: facts[key] for key in _ENDED_BY_A_CLOSE if key in facts}
    payloads = (event["payload"] for event in await operator.events(run_id, reply["eventId"]))
    sent = (payload for payload in payloads if payload.get("kind") == "delivery")
    deliveries = [{key: each[key] for key in ("actionId", "ok", "problem", "summary")} for each in sent]
    return reply | {"onClose": facts, "deliveries": deliveries}, status


def _all_mail_was_sent(closed: Json, status: Json) -> bool:
    return all(each["ok"] for each in closed["deliveries"]) and not status.get("onClose", {}).get("heldCount")


async def _rollback_after(operator: LocalOperator, run_id: str, reply: Json) -> str | None:
    events = await operator.events(run_id, reply["eventId"])
    restores = (event for event in events if event["payload"].get("recovery") == "restore")
    # After a long one, only the confirmation is still retained.
    return next((event.get("correlationId") or event["id"] for event in restores), None)
