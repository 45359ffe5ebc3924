"""The user's signal and update handlers in a protected run, and putting their code right after a revert."""

import asyncio
import inspect
import typing
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ApplicationError
from temporalio.worker import HandleSignalInput, HandleUpdateInput, WorkflowInboundInterceptor

from takeback.contract import names, script
from takeback.contract.book import MAIN, Mark, Message, Record
from takeback.contract.declarations import Call
from takeback.contract.reports import Succeeded
from takeback.contract.requests import Request
from takeback.contract.state import Ask, Scope
from takeback.interceptors import failures
from takeback.interceptors.live_host import LiveHost, is_child
from takeback.interceptors.strand import OWN, Strand, strand
from takeback.workflows.compensation import call_of
from takeback.workflows.post import Signal
from takeback.workflows.values import freeze, raw, thaw_leniently
from takeback.workflows.waiting import others_first, stay_cached, uncancel, until

Input = HandleSignalInput | HandleUpdateInput

_STARTED_AGAIN = "The workflow starts again after a revert. This update goes on without you: do not repeat it."
_LEAVING = "The workflow is ending, or moving to its next history, and has not handled this update."


class Handlers:
    def __init__(self, host: LiveHost, next: WorkflowInboundInterceptor, end: Callable[[BaseException], None]) -> None:
        self._host, self._book, self._next, self._end_workflow = host, host.book, next, end
        self._strands: dict[int, Strand] = {}
        self._restarting = False
        self.late: list[Signal] = []
        """Signals that came after the run had begun to move."""

    async def handle(self, input: Input) -> Any:
        host, book = self._host, self._book
        is_update = isinstance(input, HandleUpdateInput)
        if is_update:
            await until(lambda: host.ending or not (book.false_ground or host.unmended or script.next_message(book)))
            if host.ending:
                raise ApplicationError(_LEAVING, type="takeback.NotHandled", non_retryable=True)
        name = input.update if isinstance(input, HandleUpdateInput) else input.signal
        args = _freeze_all(input.args, is_dynamic=not _handler(name, is_update))
        if host.post.moving:
            return self.late.append((name, args))
        message = self._note(name, args, getattr(input, "id", None))
        if not is_update and script.next_message(book):
            return book.script.append(Mark("message", owner=message.number))  # Behind those that came before it.
        book.trace.append(Mark("message", owner=message.number))
        return await self._run(message, input)

    def take_carried(self, signals: list[Signal]) -> None:
        for name, args in signals:
            self._book.script.append(Mark("message", owner=self._note(name, args, None).number))

    def _note(self, name: str, args: list[str], update_id: str | None) -> Message:
        book = self._book
        book.messages_seen += 1
        book.messages[book.messages_seen] = Message(book.messages_seen, name, args, update_id)
        return book.messages[book.messages_seen]

    async def _run(self, message: Message, input: Input) -> Any:
        message.finished = False
        try:
            while True:
                current = self._strands[message.number] = Strand(self._host, message.number)
                result, error = await self._invoke(current, input)
                if current.acted:  # Its answer waits like a step's, so that it is never given on false ground.
                    await until(lambda: self._host.is_open or self._host.ending or self._strands[message.number].dead)
                if not current.dead:
                    break
                await until(lambda: self._restarting or self._host.is_open)
                if self._restarting:
                    if message.update_id:
                        raise ApplicationError(_STARTED_AGAIN, type="takeback.StartedAgain", non_retryable=True)
                    return None
                input = _input_for(message, input.headers)
            self._settle_retry(message)
            if error and message.update_id:
                await self._take_back(message, error)
            message.finished = True
        finally:
            self._strands.pop(message.number, None)
        if error is None:
            return result
        if message.update_id:
            raise error
        self._end_workflow(error)  # A signal handler's failure is the workflow's.

    async def _invoke(self, current: Strand, input: Input) -> tuple[Any, BaseException | None]:
        current.task = asyncio.current_task()
        strand.set(current)
        try:
            if isinstance(input, HandleUpdateInput):
                return await self._next.handle_update_handler(input), None
            await self._next.handle_signal(input)
            return None, None
        except (Exception, asyncio.CancelledError, workflow.ContinueAsNewError) as error:
            stay_cached()
            is_bug = isinstance(error, Exception) and not workflow.is_failure_exception(error)
            if is_bug and not current.dead:
                raise
            return None, error
        finally:
            current.task = None
            uncancel()
            with suppress(ValueError):
                strand.set(OWN)

    def _settle_retry(self, message: Message) -> None:
        """A handler that ran again may never call the step that had failed."""
        state = self._host.state
        failed = self._book.records.get(state.failure.step) if state.failure else None
        if state.state == "retrying" and failed and failed.owner == message.number and not failed.running:
            self._host.tell(Succeeded(step=failed.id))

    async def _take_back(self, message: Message, error: BaseException) -> None:
        host = self._host
        await host.settle(lambda step: step.strand.owner == message.number, at_once=is_child)
        ids = [record.id for record in self._book.in_trace(message.number) if record.dispatched]
        scope = Scope(checkpoint_id=message.checkpoint_id or names.START_CHECKPOINT, action_ids=ids)
        request = Request(reason=f"The handler of {message.name} failed: {failures.words(error)}")
        while any(host.state.journal.get(id).in_effect for id in ids) and not host.ending:
            await until(lambda: host.is_unattended or host.ending)
            if not host.ending:
                reply = await host.recovery.ask(Ask(command="rollback", request=request, actor="system", scope=scope))
                if reply.code not in ("in_progress", "taken_over"):
                    break
        await until(lambda: not host.unmended or host.ending)

    async def mend(self) -> None:
        """After each revert: find what the code takes for done and is not, and have the hook put right what it can."""
        host, book = self._host, self._book
        while True:
            await until(lambda: host.unmended and host.is_calm)
            undone, host.undone = host.undone, []
            believed = [record for record in undone if record.seen and (record.completed or record.child_id)]
            of_handlers = [record for record in believed if record.owner != MAIN]
            if not book.paused:  # A handler's own failure, which its code has seen.
                self._call_hook(of_handlers)
            elif book.rules.hook and of_handlers == believed and not book.false_ground:
                at_work = sorted({record.owner for record in believed} & self._strands.keys())
                await self._unwind(at_work)
                self._call_hook(of_handlers)
                for owner in at_work:
                    script.rewind_handler(book, owner)
                    self.withdraw_undone_failures()
                book.paused = bool(at_work or host.steps or host.state.failure) or not book.messages
            else:
                book.false_ground += [record.id for record in believed]
            host.unmended = bool(host.undone)

    def withdraw_undone_failures(self) -> None:
        """A failure that still waits in the queue needs no decision once its step has been undone."""
        for failure in list(self._host.state.waiting_failures):
            if (record := self._book.records.get(failure.step)) and record.undone:
                self._host.withdraw(record, "It was undone.")

    async def _unwind(self, owners: Sequence[int]) -> None:
        await self._host.settle(lambda step: step.strand.owner in owners)
        doomed = [self._strands[owner] for owner in owners if owner in self._strands]
        for each in doomed:
            each.dead = True
            if each.task:
                each.task.cancel()
        await until(lambda: not any(each.task for each in doomed))

    async def let_go(self) -> None:
        """Before the whole workflow starts again. Callers are told, since their updates cannot cross."""
        self._restarting = True
        await self._unwind([owner for owner in self._strands if self._book.messages[owner].update_id])
        await others_first()

    def _call_hook(self, records: list[Record]) -> None:
        hook = getattr(workflow.instance(), self._book.rules.hook or "", None)
        if hook and records and not self._host.ending:
            token = strand.set(Strand(self._host))
            hook([Call(**call_of(self._book, record)) for record in records])
            strand.reset(token)

    async def deliver_again(self) -> None:
        """The messages of an earlier pass, each where it came then, or else as soon as the code has nothing to do."""
        host, book = self._host, self._book

        def is_due() -> bool:
            return book.script[0].kind == "message"

        def is_idle() -> bool:
            return not host.in_flight(lambda step: step.kind != "child")

        while True:
            await until(lambda: book.script and host.is_open and script.next_message(book) and (is_due() or is_idle()))
            if not is_due():
                before = len(book.trace)
                for _ in range(3):
                    await others_first()
                if len(book.trace) != before or not host.is_open:
                    continue
            if mark := script.next_message(book):
                book.script.remove(mark)
                book.trace.append(Mark("message", owner=mark.owner))
                task = asyncio.create_task(self._redeliver(book.messages[mark.owner]))
                task.add_done_callback(self._check)
                await others_first()

    async def _redeliver(self, message: Message) -> None:
        try:
            await self._run(message, _input_for(message, {}))
        except Exception as error:
            if not workflow.is_failure_exception(error):  # A failure was for a caller, who has had it.
                raise

    def _check(self, task: "asyncio.Task[None]") -> None:
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            self._end_workflow(error)


def _handler(name: str, is_update: bool) -> Callable[..., Any] | None:
    return workflow.get_update_handler(name) if is_update else workflow.get_signal_handler(name)


def _freeze_all(args: Sequence[Any], is_dynamic: bool) -> list[str]:
    """A dynamic handler gets the name, and then its arguments as one list."""
    return [freeze(arg) for arg in (args[1] if is_dynamic and len(args) == 2 and isinstance(args[1], list) else args)]


def _input_for(message: Message, headers: Any) -> Input:
    handler = _handler(message.name, message.update_id is not None)
    args: list[Any] = [message.name, [raw(arg) for arg in message.args]]
    if handler:
        hints = {}
        with suppress(Exception):
            hints = typing.get_type_hints(handler)
        types = [hints.get(name) for name in inspect.signature(handler).parameters]
        args = [thaw_leniently(arg, types[i] if i < len(types) else None) for i, arg in enumerate(message.args)]
    if message.update_id:
        return HandleUpdateInput(message.update_id, message.name, args, headers)
    return HandleSignalInput(message.name, args, headers)
