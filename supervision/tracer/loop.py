"""The tracer's loop: wait for a thread to stop, act on why, and let it go on whatever went wrong meanwhile."""

import ctypes
import errno
import json
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from takeback.store.system import tracer_requests
from takeback.store.system.process_id import own_id
from takeback.supervision.tracer import changing_calls, kernel, other_calls, requests
from takeback.supervision.tracer.bursts import SET_BY_DESCRIPTOR, Burst
from takeback.supervision.tracer.call_filter import MARK, X32_CALLS
from takeback.supervision.tracer.changing_calls import READERS
from takeback.supervision.tracer.interrupted_waits import InterruptedWaits
from takeback.supervision.tracer.kernel import CONTINUE, UNTIL_CALL_ENDS, ptrace
from takeback.supervision.tracer.observer import ChangingCall
from takeback.supervision.tracer.other_calls import note_unseen, tell
from takeback.supervision.tracer.tracees import BadAddress, Thread, Tracee, Unreadable
from takeback.supervision.tracer.watch import StallCheck, Watch, log_error

TICK = 0.05
_STOP_SIGNALS = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_AT_FILTER = kernel.FILTERED << 16 | signal.SIGTRAP << 8 | 0x7F
_MKDIRAT = kernel.CALLS["mkdirat"]


class Tracer:
    """Traces one command, and all that it starts."""

    def __init__(self, pid: int, command_ended: Callable[[bool], None]) -> None:
        """Take a process that has been seized. `command_ended` learns whether all up to its end is on record."""
        self._command: int | None = pid
        self._command_ended = command_ended
        self._told_written: bool | None = None
        self._threads = {pid: Thread(pid, Tracee(pid))}
        self._met_early: set[int] = set()
        """The threads that stopped before their parents had reported them."""
        self._watches: list[Watch] = []
        self._new_commands: set[int] = set()
        self._bursts: dict[Thread, Burst] = {}
        self._waits = InterruptedWaits()
        self._call = ctypes.create_string_buffer(kernel.CALL_SIZE)
        self._stops = self._calls = 0
        self._is_tick_due = self._is_ticking = False
        self._stops_at_tick = 0
        self._stall_check = StallCheck()

    def trace(self) -> None:
        """Return when no traced process is left."""
        signal.signal(signal.SIGALRM, self._on_alarm)
        status = ctypes.c_int()
        # `os.waitpid` would go on waiting after a signal.
        wait, reference = kernel.libc.waitpid, ctypes.byref(status)
        while True:
            tid = wait(-1, reference, kernel.ALL_THREADS)
            if tid > 0:
                if not self._is_ticking:
                    self._is_ticking = True
                    self._tick_in(TICK)
                self._serve(tid, status.value)
            elif ctypes.get_errno() == errno.ECHILD:
                break
            if self._is_tick_due:
                self._tick()
        self._tick_in(None)
        for watch in self._watches:
            if watch.pids:
                watch.pids.clear()
                watch.finish(self._calls)
        while self._write_out():
            time.sleep(1)

    def _serve(self, tid: int, status: int) -> None:
        self._stops += 1
        if status & 0xFF != 0x7F:
            return self._ended(tid, status)
        request, number = CONTINUE, 0
        thread = self._threads.get(tid)
        try:
            thread = thread or self._meet(tid)
            if status == _AT_FILTER:
                request = self._at_filter(thread)
            else:
                event, number = status >> 16, status >> 8 & 0xFF
                if event == kernel.STOPPED and number in _STOP_SIGNALS:
                    request, number = kernel.LISTEN, 0  # It stays stopped, until a SIGCONT.
                elif event == kernel.STOPPED:  # It is new, or a SIGCONT has woken it.
                    number = 0
                    self._waits.at_signal(thread, None)
                elif event:
                    number = 0
                    self._at_event(thread, event)
                elif number == kernel.AT_CALL:
                    number = 0
                    self._at_call(thread)
                else:
                    self._waits.at_signal(thread, number)
                if request == CONTINUE and self._waits.follows(tid):
                    request = UNTIL_CALL_ENDS
            if request == CONTINUE and thread.lookup:
                request = UNTIL_CALL_ENDS
        except Exception:
            _note_error(thread)
        ptrace(request, tid, None, number)

    def _at_filter(self, thread: Thread) -> int:
        if ptrace(kernel.GET_CALL, thread.tid, kernel.CALL_SIZE, self._call) <= 0:
            return CONTINUE
        architecture, number, *arguments, mark = kernel.FILTERED_CALL.unpack_from(self._call)
        self._calls += 1
        reader = READERS.get(number)
        error = None
        try:
            if architecture != kernel.ARCHITECTURE or number >= X32_CALLS:
                note_unseen(thread.process, "other_abi")
            elif mark != MARK:  # The program's own filter asks for a tracer, and would have found none.
                error = errno.ENOSYS
            elif number == _MKDIRAT and kernel.as_int(arguments[0]) == tracer_requests.DESCRIPTOR:
                answer = self._answer(thread, arguments[1])
                error = None if answer is None else tracer_requests.ANSWERS_FROM + answer
            elif reader:
                burst = self._bursts.get(thread)
                if burst and number in SET_BY_DESCRIPTOR and burst.finishes_new_file(number, arguments):
                    return CONTINUE
                if call := reader(thread, arguments):
                    return self._before_change(thread, call, burst or self._bursts.setdefault(thread, Burst(thread)))
            elif number in other_calls.CHANGE_VIEW:
                thread.at_end = self._forget_views
                return UNTIL_CALL_ENDS
            else:
                error = other_calls.HANDLERS[number](thread, arguments)
        except BadAddress:
            pass
        except Unreadable:
            if reader:
                note_unseen(thread.process, "unreadable")
        if error:
            kernel.fail_call(thread.tid, error)
        return CONTINUE

    def _before_change(self, thread: Thread, call: ChangingCall, burst: Burst) -> int:
        watches = thread.process.watches
        for watch in watches:
            if error := watch.tell("refuse_change", call):
                kernel.fail_call(thread.tid, error)
                return CONTINUE
        call.is_under_way = not burst.will_succeed(call)
        times = [watch.change(call) for watch in watches]
        if not call.is_under_way:
            return CONTINUE
        thread.at_end = partial(_after_change, call, watches, times)
        return UNTIL_CALL_ENDS

    def _at_call(self, thread: Thread) -> None:
        at_end, thread.at_end = thread.at_end, None
        if ptrace(kernel.GET_CALL, thread.tid, kernel.CALL_SIZE, self._call) > 0:
            where, value = kernel.ENDED_CALL.unpack_from(self._call)
            if at_end:
                at_end(value)
            elif self._waits.follows(thread.tid):
                self._waits.at_call(thread, where == 1, value)
            if thread.lookup and (names := thread.lookup.at_call(thread, self._call.raw)):
                tell(thread.process, "resolved", names)

    def _forget_views(self, result: int) -> None:
        """Forget who has the tracer's view of the files. One call can change that for several processes."""
        self._bursts.clear()
        for thread in self._threads.values() if result == 0 else ():
            with suppress(OSError):  # Of a process that forbids looking, nothing new could be learned.
                os.readlink(thread.folder + b"root")
                thread.has_our_view = None

    def _at_event(self, thread: Thread, event: int) -> None:
        if event == kernel.EXECUTED:
            self._executed(thread)
        elif child := kernel.event_message(thread.tid):
            if child in self._met_early:
                self._met_early.remove(child)
            else:
                is_thread = event == kernel.CLONED and os.path.exists(f"/proc/{thread.process.pid}/task/{child}")
                self._add(child, thread, is_thread)

    def _add(self, tid: int, parent: Thread, is_thread: bool) -> Thread:
        thread = self._threads[tid] = Thread(tid, parent.process if is_thread else Tracee(tid, parent.process))
        if is_thread:
            thread.has_our_view = parent.has_our_view
        else:
            for watch in thread.process.watches:
                watch.pids.add(tid)
        return thread

    def _meet(self, tid: int) -> Thread:
        """Add a thread that has stopped before its parent could report it. That may never come, after a kill."""
        self._met_early.add(tid)
        with suppress(OSError):
            status = kernel.status_of(tid)
            is_thread = int(status["Tgid"]) != tid
            if parent := self._threads.get(int(status["Tgid" if is_thread else "PPid"])):
                return self._add(tid, parent, is_thread)
        unknown = Tracee(0)
        unknown.watches = tuple(watch for watch in self._watches[:1] if watch.pids)
        unknown.is_confined = True
        return self._add(tid, Thread(0, unknown), False)

    def _executed(self, leader: Thread) -> None:
        """Note a new program. The thread that asked for it now has the id of its process."""
        process = leader.process
        former = self._threads.pop(kernel.event_message(leader.tid), leader)
        self._waits.forget(leader.tid)
        thread = self._threads[leader.tid] = Thread(leader.tid, process)
        thread.has_our_view = former.has_our_view
        process.close_memory()
        process.unseen_ways.clear()
        process.program = former.starting or other_calls.started_program(thread)
        tell(process, "after_exec", process.program)
        if process.pid in self._new_commands:
            self._new_commands.remove(process.pid)
            with suppress(BadAddress, Unreadable, OSError):
                for call in changing_calls.inherited(thread):
                    process.watches[-1].change(call)

    def _ended(self, tid: int, status: int) -> None:
        self._waits.forget(tid)
        thread = self._threads.pop(tid, None)
        if thread is None:
            self._met_early.add(tid)
        elif tid == thread.process.pid:
            try:
                self._process_ended(thread.process, status)
            except Exception:
                _note_error(thread)
        # The supervisor waits for this. So an error here is not caught: it learns of the tracer's end instead.
        if tid == self._command:
            self._command = None
            self._tell_observers_to_tick()
            self._write_out()

    def _process_ended(self, process: Tracee, status: int) -> None:
        self._new_commands.discard(process.pid)
        for watch in process.watches:
            watch.pids.discard(process.pid)
        process.close_memory()
        for watch in process.watches:
            watch.tell("after_exit", process, os.waitstatus_to_exitcode(status))
            if not watch.pids:
                watch.finish(self._calls)

    def _answer(self, thread: Thread, address: int) -> int | None:
        try:
            topic, fields = json.loads(thread.text(address, tracer_requests.LONGEST))
        except (ValueError, TypeError):
            return None
        process = thread.process
        if topic == tracer_requests.CATCH_UP:
            self._tell_observers_to_tick()
            return int(all(watch.is_written() for watch in self._watches))
        if topic not in requests.TOPICS:
            return tell(process, "asked", topic, fields)
        # What the tracer does for a process must be nothing that its sandbox would keep it from.
        if not requests.is_as_free_as_tracer(thread):
            return 0
        try:
            if topic == tracer_requests.START_SERVICE:
                requests.start_service(thread, fields)
            elif topic == tracer_requests.WATCH:
                self._watches.append(watch := Watch(fields, process.pid, own_id(), nested=bool(process.watches)))
                process.watches += (watch,)
                self._new_commands.add(process.pid)
        except Exception:
            log_error()
            return 0
        return 1

    def _tick(self) -> None:
        self._is_tick_due = False
        self._stall_check.reset()
        # The kernel reports the newest thread that has stopped, so a few busy ones could keep the others waiting.
        stopped = []
        with suppress(ChildProcessError):
            while (found := os.waitpid(-1, kernel.ALL_THREADS | os.WNOHANG))[0]:
                stopped.append(found)
        for tid, status in stopped:
            self._serve(tid, status)
        was_busy = self._stops != self._stops_at_tick
        self._stops_at_tick = self._stops
        delays = self._tell_observers_to_tick() + self._waits.end_overdue() + [1.0] * self._write_out()
        if was_busy:
            delays.append(TICK)
        self._tick_in(min(delays, default=None))
        self._is_ticking = was_busy

    def _tell_observers_to_tick(self) -> list[float]:
        self._bursts.clear()
        return [delay for watch in self._watches if watch.pids for delay in watch.tick()]

    def _write_out(self) -> bool:
        """Write what a full disk has held up, drop the watches that are over, and say whether anything still waits."""
        behind = [watch for watch in self._watches if not watch.is_written()]
        for watch in [watch for watch in self._watches if not watch.pids and watch not in behind]:
            self._watches.remove(watch)
            watch.record.close()
        if self._command is None and self._told_written not in (True, not behind):
            self._told_written = not behind
            self._command_ended(not behind)
        return bool(behind)

    def _tick_in(self, seconds: float | None) -> None:
        # It repeats, because one that comes just before a wait does not end that.
        signal.setitimer(signal.ITIMER_REAL, 0 if seconds is None else max(seconds, 0.001), TICK)

    def _on_alarm(self, number: int, frame: object) -> None:
        self._is_tick_due = True
        if any(watch.is_telling for watch in self._watches):
            self._stall_check.check(self._stops)


def _note_error(thread: Thread | None) -> None:
    """Record that something may have been missed, because of the exception that is being handled."""
    log_error()
    if thread and thread.process.watches:
        with suppress(Exception):
            note_unseen(thread.process, "tracer_error")


def _after_change(call: ChangingCall, watches: tuple[Watch, ...], times: list[int], result: int) -> None:
    call.is_under_way = False
    if result < 0:
        for watch, at_ns in zip(watches, times, strict=True):
            watch.record.strike_out(at_ns, call.process.pid)
            watch.tell("change_failed", call)
