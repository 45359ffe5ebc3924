"""One launch that the tracer watches: its record, and its observers."""

import errno
import os
import sys
import time
from collections.abc import Callable
from typing import Any, Literal

from takeback.store.runs.trace_record import TracerEvent, TraceWriter, UnseenWriting
from takeback.supervision.tracer.observer import ChangingCall, Observer, TracedProcess, WatchedLaunch
from takeback.supervision.tracer.observers import OBSERVERS

STALLED_AFTER = 10.0
"""How long an observer may hold a call up while it does next to no work, as when it waits for a lock."""
_IDLE_SHARE = 0.02
_IDLE_BYTES = 4096
_MOST_TRACEBACKS = 20
_tracebacks = 0


def log_error() -> None:
    """Write the exception that is being handled to the tracer's log. A full disk must not end the tracer."""
    global _tracebacks
    _tracebacks += 1
    if _tracebacks <= _MOST_TRACEBACKS:
        try:
            sys.excepthook(*sys.exc_info())
        except OSError:
            return


class StallCheck:
    """Breaks an observer off that neither computes nor reads nor writes. A signal's handler calls it meanwhile."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._stop = -1
        self._since = self._cpu = 0.0
        self._bytes = 0

    def check(self, stop: int) -> None:
        """Raise `TimeoutError` if the tracer has been idle for long at the stop with this number."""
        waited = time.monotonic() - self._since
        if stop == self._stop and waited < STALLED_AFTER:
            return
        cpu, moved = time.process_time(), _bytes_moved()
        is_idle = stop == self._stop and cpu - self._cpu < _IDLE_SHARE * waited and moved - self._bytes < _IDLE_BYTES
        self._stop, self._since, self._cpu, self._bytes = stop, time.monotonic(), cpu, moved
        if is_idle:
            raise TimeoutError(errno.ETIMEDOUT, "it kept the run's processes waiting")


def _bytes_moved() -> int:
    try:
        with open("/proc/self/io", "rb") as file:
            return sum(map(int, file.read().split()[1:4:2]))
    except OSError:
        return 0


class Watch:
    def __init__(self, fields: dict[str, Any], pid: int, tracer: str, nested: bool) -> None:
        self.record = TraceWriter(fields["folder"])
        self.pids = {pid}
        self.is_telling = False
        """An observer's code is running."""
        self._launch = WatchedLaunch(**fields, record=self.record, pids=self.pids)
        self._tracer = tracer
        self._nested = nested
        self._has_failed = False
        self._add_event("began")
        self._methods: dict[str, list[Callable[..., Any]]] = {name: [] for name in vars(Observer) if name[0] != "_"}
        for kind in OBSERVERS:
            try:
                observer = kind(self._launch)
            except Exception:
                self._note_error()
                continue
            for name, methods in self._methods.items():
                if getattr(kind, name) is not getattr(Observer, name):
                    methods.append(getattr(observer, name))

    def tell(self, method: str, *arguments: object) -> int | None:
        """Call a method of each observer, until one answers."""
        answer: int | None = self._call_each(self._methods[method], arguments)
        return answer

    def tick(self) -> list[float]:
        """Return after how long the observers want their next ticks."""
        return [delay for method in self._methods["tick"] if (delay := self._call_each([method], ())) is not None]

    def _call_each(self, methods: list[Callable[..., Any]], arguments: tuple[object, ...]) -> Any:
        for call in methods:
            try:
                self.is_telling = True
                answer = call(*arguments)
                self.is_telling = False
            except Exception:
                self.is_telling = False
                self._note_error()
                continue
            if answer is not None:
                return answer
        return None

    def change(self, call: ChangingCall) -> int:
        self._has_failed = False
        self.tell("before_change", call)
        return self.record.change(call.process.pid, call.kind, call.path, call.source, call.before)

    def unseen(self, process: TracedProcess, writing: UnseenWriting) -> None:
        self.record.add(writing)
        self.tell("unseen", process, writing)

    def _note_error(self) -> None:
        """Record that something may have been missed, because of the exception that is being handled."""
        log_error()
        if not self._has_failed:
            self._has_failed = True
            self.record.add(UnseenWriting(time.time_ns(), 0, "tracer_error", ""))

    def finish(self, calls: int) -> None:
        self.tick()
        self.tell("close")
        self._add_event("ended", calls)

    def is_written(self) -> bool:
        """Try to write what a full disk has held up, and say whether that is done or no longer wanted."""
        return self.record.flush() or not os.path.exists(self._launch.folder)

    def _add_event(self, event: Literal["began", "ended"], calls: int = 0) -> None:
        self.record.add(TracerEvent(time.time_ns(), event, self._launch.launch, self._tracer, self._nested, calls))
