"""Records the timers of the user's code, and takes off the time that an earlier pass has already waited."""

import asyncio
from collections.abc import Callable

from takeback.contract.plugin import step_matching, timer_matching
from takeback.contract.plugin.step_log import StepLog, Timer, TraceEntry
from takeback.contract.text import LABEL_LIMIT, clean
from takeback.interceptors.code_context import CodeContext, current_context, is_users_code
from takeback.workflows.sdk import internals
from takeback.workflows.sdk.waiting import real_time


class CodeTimer:
    """One timer of the user's code. To asyncio and the SDK, it is the timer's handle."""

    def __init__(self, context: CodeContext, asked: internals.AskedTimer, due: dict[str, "CodeTimer"]) -> None:
        self._step_log: StepLog | None = None
        self._due = due
        self._context = context
        self._asked = asked
        summary = asked.summary and clean(asked.summary, LABEL_LIMIT)
        self._timer = Timer(asked.seconds, real_time() + asked.seconds, summary)
        self._real: asyncio.TimerHandle | None = None
        self._id = ""
        self._has_fired = self._is_cancelled = False

    @property
    def has_ended(self) -> bool:
        return self._has_fired or self._is_cancelled

    def start_unrecorded(self) -> None:
        self._real = self._asked.start(self._asked.seconds, self._on_time)

    def record(self, step_log: StepLog) -> None:
        """Enter it in the trace, and run it for as long as the earlier pass has left of it."""
        self._step_log = step_log
        owner, timer = self._context.owner, self._timer
        earlier = timer_matching.take(step_log, owner, timer.seconds)
        step_log.timers_set += earlier is None
        self._id = earlier.ref if earlier else f"t{step_log.timers_set}"
        step_log.trace.append(TraceEntry("timer", self._id, owner, timer=timer))
        if not (earlier and earlier.timer):
            return None if self._real else self.start_unrecorded()
        if self._real:
            self._real.cancel()
        left = timer_matching.left_of(earlier.timer, timer.seconds, real_time())
        timer.due = real_time() + left
        if left > 0:
            self._leave_script()
            self._real = self._asked.start(left, self._on_time)
        else:
            self._queue()

    def _on_time(self) -> None:
        if self._step_log and step_matching.next_event(self._step_log) and not self._step_log.false_ground:
            self._queue()  # Those all came before it.
        else:
            self.fire()

    def _queue(self) -> None:
        """Have it fire in its turn among the script's messages and answers."""
        assert self._step_log
        entry = timer_matching.firing_of(self._step_log, self._id)
        if entry is None:
            self._step_log.script.append(entry := TraceEntry("fired", self._id, self._context.owner))
        entry.awaited = True
        self._due[self._id] = self

    def _leave_script(self) -> TraceEntry | None:
        assert self._step_log
        self._due.pop(self._id, None)
        if entry := timer_matching.firing_of(self._step_log, self._id):
            self._step_log.script.remove(entry)
        return entry

    def fire(self) -> None:
        self._has_fired = True
        if self._step_log:
            step_matching.pass_time(self._step_log, self._leave_script())
            if not self._context.discarded:
                at = self._step_log.clock or real_time()
                self._step_log.trace.append(TraceEntry("fired", self._id, self._context.owner, at=at))
        self._asked.call_back()

    def cancel(self) -> None:
        if self.has_ended:
            return
        self._is_cancelled = True
        if self._real:
            self._real.cancel()
        if self._step_log is None:
            return
        self._leave_script()
        if not self._context.discarded:  # Else it runs on, for the pass that takes this one's place.
            was_limit_of_step = self._step_log.trace[-1].kind == "answer"
            timer = self._timer
            timer.left = timer.seconds if was_limit_of_step else max(0, timer.due - real_time())

    def cancelled(self) -> bool:
        return self._is_cancelled

    def when(self) -> float:
        return self._timer.due


class Timers:
    """Stands between the user's code and Temporal's timers, from the first workflow task on."""

    def __init__(self, main: CodeContext) -> None:
        self._main = main
        self._step_log: StepLog | None = None
        self._early: list[CodeTimer] = []
        self.due: dict[str, CodeTimer] = {}
        """By id, those whose time has come, and that wait for their turn."""
        self._stop: Callable[[], None] = internals.intercept_timers(is_users_code, self._start)

    def attach(self, step_log: StepLog) -> None:
        """Begin to record, with the timers that were set before the run had its step log."""
        if step_log.rules.began_before_0_4:
            return self._stop()
        self._step_log = step_log
        for timer in self._early:
            if not timer.has_ended:
                timer.record(step_log)

    def _start(self, asked: internals.AskedTimer) -> CodeTimer:
        timer = CodeTimer(current_context.get() or self._main, asked, self.due)
        if self._step_log:
            timer.record(self._step_log)
        else:
            timer.start_unrecorded()
            self._early.append(timer)
        return timer
