"""Keep account of one path while the run has its hands on it: its calls, and the events that they have yet to cause."""

import os
import time
from collections.abc import Set

from takeback.store.runs.trace_record import ChangeKind
from takeback.supervision.tracer.observer import ChangingCall
from takeback.supervision.tracer.spans.file_writers import CLOSED, CREATED, DELETED, MOVED_AWAY, MOVED_HERE, WRITTEN

OVERDUE = 3.0
"""How long a span waits for an event that may never come."""
_OVERDUE_UNHEARD = 0.25
"""How long it waits where no close can be heard. A descriptor can escape one look, while it is duplicated."""


class OpenSpan:
    __slots__ = (
        *("arrivals", "at", "calls", "closes", "departures", "found", "holders"),
        *("is_closed", "is_in_place", "spare_closes", "was_held", "will_exist"),
    )

    def __init__(self, found: os.stat_result | None) -> None:
        self.found = found
        self.at = time.monotonic()
        """Of the latest call, or of the last time that the run was seen to hold the file."""
        self.calls: tuple[ChangingCall, ...] = ()
        """Those that may be under way."""
        self.will_exist: bool | None = None
        """What the latest call does to the path, if the tracer does not wait for its end."""
        self.closes = self.arrivals = self.departures = 0
        """How many events of each kind are due."""
        self.spare_closes = 0
        """Those that were due when the file lost its name. They come only if an open raced with that, or it failed."""
        self.is_closed = False
        """All that the run had opened has been closed, and it has made no call since."""
        self.is_in_place = True
        """The run has only opened the file that was there."""
        self.was_held = False
        self.holders: tuple[int, dict[int, bytes]] | None = None
        """The file's time and the other holders' counts of writes, at the last look."""

    def add(self, call: ChangingCall) -> None:
        self.at = time.monotonic()
        self.is_closed = False
        self.is_in_place &= call.kind == "write"
        if call.is_under_way:
            self.calls = (call, *(each for each in self.calls if each.is_under_way)) if self.calls else (call,)
        elif call.kind != "write":
            self.will_exist = call.kind != "delete"

    def expect_name(self, kind: ChangeKind, is_source: bool = False, count: int = 1) -> None:
        """Count the events of a call that gives this path a file, or takes its file away."""
        if kind in ("delete", "exchange") or (kind == "rename" and is_source):
            self.departures = max(0, self.departures + count)
        if kind == "exchange" or (kind in ("create", "link", "rename") and not is_source):
            self.arrivals = max(0, self.arrivals + count)

    def lose_file(self) -> int:
        """Stop waiting for the closes of the file that is here, and return how many were due."""
        closes, self.closes = self.closes, 0
        self.spare_closes += closes
        return closes

    def explains(self, event: int) -> bool:
        """Whether the run's calls account for an event."""
        if event == WRITTEN:
            return not self.is_closed or bool(self.spare_closes)
        if event == CLOSED and self.closes:
            self.closes -= 1
            self.is_closed = not self.closes and not (self.calls and any(call.is_under_way for call in self.calls))
            self.was_held = False
        elif event == CLOSED and self.spare_closes:
            self.spare_closes -= 1
        elif event & (CREATED | MOVED_HERE) and self.arrivals:
            self.arrivals -= 1
        elif event & (DELETED | MOVED_AWAY) and self.departures:
            self.departures -= 1
        else:  # An open of a file that was there creates it, if another of the run's processes has just deleted it.
            return event == CREATED and bool(self.closes or self.spare_closes)
        return True

    def is_done(self, exists: bool, is_heard: bool, pids: Set[int]) -> bool:
        """Whether the run's calls on a path that it is not seen to hold have all had their effect."""
        if any(call.is_under_way and call.process.pid in pids for call in self.calls):
            return False
        is_due = self.will_exist is not None and (self.arrivals if self.will_exist else self.departures)
        if is_due and (is_heard or exists != self.will_exist):
            return time.monotonic() - self.at > OVERDUE
        if self.closes and exists:
            return time.monotonic() - self.at > (OVERDUE if is_heard else _OVERDUE_UNHEARD)
        return True


def carry_closes(old: OpenSpan | None, new: OpenSpan | None, is_exchange: bool, is_open: bool) -> None:
    """Expect the close of a file that is renamed while it is open under its new name."""
    moving = old.lose_file() if old else int(is_open)
    replaced = new.lose_file() if new else 0
    if new:
        new.closes = moving
    if old and is_exchange:
        old.closes = replaced
