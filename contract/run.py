"""`Run`, which applies every rule of recovery with no I/O and no clock.

A request or a report goes in, and events and at most one order come out. The rules themselves are in `rules`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, cast

from takeback.contract import names
from takeback.contract.model import requests
from takeback.contract.model.base import Refusal, Reply, RunEvent
from takeback.contract.model.journal import Checkpoint, Journal
from takeback.contract.model.orders import Order
from takeback.contract.model.reports import (
    Answer,
    Batch,
    Began,
    Delivered,
    Ended,
    Entry,
    Precheck,
    Report,
    RevertReport,
    SegmentLoaded,
    WorkflowEntry,
)
from takeback.contract.model.requests import Request
from takeback.contract.model.state import ActiveRequest, ParsedRequest, RefusedRequest, RunState, Setup
from takeback.contract.rules import approvals, close, interventions, outbox, stale_requests, workflow_reports
from takeback.contract.rules.agent import lost_machine, messages, relaunch, reports, timers
from takeback.contract.rules.revert import archive_lookup, reverting, stages

REPLIES_KEPT = 500
REFUSALS_KEPT = 5
_FREQUENT_REPORTS = (Began, Ended)
"""The most frequent reports.

They are told by their type alone: `isinstance` is slow for models, and slower in Temporal's sandbox.
"""


@dataclass
class Decision:
    """What a run makes of one input: its new events, its next order and its reply."""

    events: list[RunEvent] = field(default_factory=list)
    order: Order | None = None
    reply: Reply | None = None
    """The reply to the request last decided. It may come in a later decision, once the host has answered."""


class _Rule(NamedTuple):
    """What a command does: `check` may refuse it, `begin` may give an order, and `end` takes that order's answer."""

    check: Callable[[RunState, ParsedRequest, Precheck], Refusal | None]
    begin: Callable[[RunState, ParsedRequest, Precheck, str], Order | None] | None = None
    end: Callable[[RunState, ActiveRequest, Answer, str], Refusal | None] | None = None


_RULES: dict[names.Command, _Rule] = {
    "undo": _Rule(reverting.check, stages.begin),
    "rollback": _Rule(reverting.check, stages.begin),
    "redo": _Rule(reverting.check, stages.begin),
    "retry": _Rule(interventions.check_retry, interventions.begin_retry, interventions.end_retry),
    "takeover": _Rule(interventions.check_takeover, interventions.begin_takeover, interventions.end_takeover),
    "handle": _Rule(interventions.check_handle, interventions.begin_handle),
    "hand_back": _Rule(interventions.check_hand_back, interventions.begin_hand_back, interventions.end_hand_back),
    "resume": _Rule(interventions.check_resume, interventions.begin_resume, interventions.end_resume),
    "approve": _Rule(approvals.check, approvals.begin),
    "reject": _Rule(approvals.check, approvals.begin),
    "message": _Rule(messages.check, messages.begin),
    "checkpoint": _Rule(interventions.check_checkpoint, interventions.begin_checkpoint, interventions.end_checkpoint),
    "cancel": _Rule(close.check_cancel, close.begin_cancel, close.end_cancel),
    "close": _Rule(close.check_close, end=close.end_close),
}


def _last_request(events: list[RunEvent]) -> str | None:
    return events[-1].correlation_id if events else None


class Run:
    """Takes requests and reports, and changes its state by the rules.

    A request is `screen`ed, then `decide`d while the run is not `settling`. All else is `report`ed.
    """

    def __init__(self, state: RunState) -> None:
        self.state = state

    @classmethod
    def start(cls, setup: Setup, at: str) -> "Run":
        first = Checkpoint(id=names.START_CHECKPOINT, label=setup.start_label, position=0, at=at)
        agent = "waiting" if setup.attached else "starting"
        state = RunState(setup=setup, journal=Journal(checkpoints=[first]), agent=agent)
        if setup.supervised:
            state.care.target = next(iter(setup.supervised.targets), None)
            relaunch.start_afresh(state, at)
        state.emit(at, "human", names.STARTED, {"label": setup.label, "attached": setup.attached})
        return cls(state)

    @property
    def settling(self) -> bool:
        """Whether an order other than a revert's is out.

        Requests wait for it, so that signals sent in a row act in that order.
        """
        return self.state.work is not None and not self.state.work.is_revert

    @property
    def window_ends(self) -> datetime | None:
        return close.window_ends(self.state)

    @property
    def wakes_at(self) -> datetime | None:
        """When a wait ends, or the run's time is up. Call `wake` then."""
        return relaunch.wakes_at(self.state)

    @property
    def next_delivery(self) -> tuple[datetime, str] | None:
        return outbox.next_due(self.state)

    def wake(self, at: str) -> Decision:
        return self._decision(len(self.state.events), at)

    def can(self) -> list[names.Command]:
        """The commands that are valid now, without force."""
        refusals = {command: self.refusal(ParsedRequest(command=command)) for command in names.COMMANDS}
        return [command for command, why in refusals.items() if why is None or why.code == approvals.ACTION_REQUIRED]

    def refusal(self, parsed: ParsedRequest) -> Refusal | None:
        """What `decide` would answer, as far as that can be told without the host."""
        return self._check(
            parsed,
            archive_lookup.quick_precheck(self.state, parsed)
            if archive_lookup.may_need_stages(self.state, parsed)
            else Precheck(),
        )

    def screen(self, command: names.Command, payload: object, at: str) -> ParsedRequest | Reply:
        """Read a request, and answer at once the ones that need no look at the journal."""
        request = requests.parse(command, payload)
        if isinstance(request, Refusal):
            return self._refuse(ParsedRequest(command=command), request, at)
        parsed = ParsedRequest(command=command, request=request, actor="agent" if request.by_agent else "human")
        for request_id, reply in self.state.replies:
            if request_id == request.request_id:
                return reply
        if request.if_version not in (None, self.state.version):
            reason = f"The run has moved on: its version is {self.state.version}, not {request.if_version}."
            return self._refuse(parsed, Refusal(code="stale_version", reason=reason), at)
        refusal = requests.beyond_an_agent(command, request) or self._unavailable(parsed)
        return self._refuse(parsed, refusal, at) if refusal else parsed

    def decide(self, parsed: ParsedRequest, precheck: Precheck, at: str) -> Decision:
        """Refuse a request, or accept and begin it."""
        run = self.state
        seen = len(run.events)
        if parsed is run.follow_up:
            run.follow_up = None
        refusal = self._check(parsed, precheck)
        if refusal:
            return Decision(reply=self._refuse(parsed, refusal, at))
        begin = _RULES[parsed.command].begin
        if begin is None:
            return self._decision(seen, at, None, self._accept(parsed, close.request_close(run, parsed, at)))
        order = begin(run, parsed, precheck, at)
        if self.settling:
            return self._decision(seen, at, order)
        # What needed no order has already left its request and its confirmation.
        event_id = run.work.event_id if run.work else _last_request(run.events[seen:])
        return self._decision(seen, at, order, self._accept(parsed, event_id))

    def shut(self, reason: str, at: str, stop_agent: bool) -> Decision:
        """Close the run whatever its state: the undo window has ended, or Temporal cancelled it."""
        seen = len(self.state.events)
        close.request_close(
            self.state, ParsedRequest(command="close", request=Request(reason=reason), actor="system"), at
        )
        if self.state.closing and stop_agent:
            self.state.closing.stops_agent = True
        return self._decision(seen, at)

    def report(self, report: Report, at: str) -> Decision:
        """Take in what has happened, or the answer to the order that is out."""
        run = self.state
        seen = len(run.events)
        if type(report) in _FREQUENT_REPORTS and not run.closed:
            reports.take(run, cast(Entry, report), at)
            return self._decision(seen, at)
        if type(report) is RevertReport:
            return self._answered(report, at)
        if isinstance(report, SegmentLoaded):
            run.journal.absorb({report.ref: report.archive})
            return Decision()
        if isinstance(report, Answer):
            return self._answered(report, at)
        is_out_of_turn = isinstance(report, Batch) and report.number != run.batch + 1
        if run.closed or is_out_of_turn:
            return Decision()
        if isinstance(report, Delivered):
            outbox.delivered(run, report, at)
            return self._decision(seen, at)
        if isinstance(report, WorkflowEntry):
            workflow_reports.take(run, report, at)
            return self._decision(seen, at)
        if isinstance(report, Batch):
            run.batch = report.number
            run.log_offset = report.end
        entries = report.entries if isinstance(report, Batch) else [report]
        for entry in entries:
            reports.take(run, entry, at)
        return self._decision(seen, at) if entries else Decision()

    def _answered(self, answer: Answer, at: str) -> Decision:
        run = self.state
        seen = len(run.events)
        work = run.work
        if work is None:
            return Decision()
        if work.is_revert:
            advance = stages.advance if work.stages else reverting.advance
            return self._decision(seen, at, advance(run, work, answer, at))
        end = _RULES[work.command].end
        refusal = end(run, work, answer, at) if end else None
        run.work = None
        if work.command == "close":
            return self._decision(seen, at)
        reply = self._refuse(work, refusal, at) if refusal else self._accept(work, work.event_id)
        return self._decision(seen, at, None, reply)

    def _decision(self, seen: int, at: str, order: Order | None = None, reply: Reply | None = None) -> Decision:
        """End an input: do what has become due, and gather the events since the first `seen`."""
        run = self.state
        run.version += 1
        if run.work is None and not run.closed:
            reports.admit_failure(run, at)
            order = close.pursue_close(run, at)
            if run.setup.supervised:
                timers.pursue(run, at)
        return Decision(run.events[seen:], order, reply)

    def _check(self, parsed: ParsedRequest, precheck: Precheck) -> Refusal | None:
        barred = self._unavailable(parsed) or lost_machine.refusal(self.state, parsed)
        barred = barred or stale_requests.refusal(self.state, parsed.request)
        if parsed.request.replay and not self.state.setup.in_workflow:
            barred = barred or Refusal(code="nothing_to_do", reason="Only a workflow has signals and timers to replay.")
        return barred or _RULES[parsed.command].check(self.state, parsed, precheck) or precheck.objection

    def _unavailable(self, parsed: ParsedRequest) -> Refusal | None:
        run = self.state
        if run.closed or (run.closing and parsed.command != "close"):
            return Refusal(code="closed", reason=f"The run is closed. {names.CLOSING_NOTE}")
        if run.work and run.work.is_revert and parsed.command != "close":
            return Refusal(code="in_progress", reason=f"Another request ({run.work.command}) is in progress.")
        return None

    def _accept(self, parsed: ParsedRequest, event_id: str | None) -> Reply:
        return self._remember(parsed, Reply(accepted=True, code="ok", event_id=event_id))

    def _refuse(self, parsed: ParsedRequest, refusal: Refusal, at: str) -> Reply:
        refused = RefusedRequest(**dict(refusal), command=parsed.command, request_id=parsed.request.request_id, at=at)
        self.state.refusals = [*self.state.refusals, refused][-REFUSALS_KEPT:]
        return self._remember(parsed, Reply(accepted=False, code=refusal.code, reason=refusal.reason))

    def _remember(self, parsed: ParsedRequest, reply: Reply) -> Reply:
        if parsed.request.request_id is not None:
            self.state.replies = [*self.state.replies, (parsed.request.request_id, reply)][-REPLIES_KEPT:]
        return reply
