"""Tries a step's compensation until it succeeds or its back-off ends, also after its revert has gone on without it.

Each attempt is an activity of its own, and the pauses are timers. So the run knows that a compensation is failing and
why, and can pass to another history between two attempts, with none cut short and none run twice at once.

Older steps go on meanwhile, except that a tracked effect waits for newer ones on the same resource.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol

from temporalio import workflow
from temporalio.exceptions import FailureError

from takeback.contract import names
from takeback.contract.model.reports import EffectPart, RevertReport, Settled
from takeback.contract.model.state import RunState
from takeback.contract.plugin import resources
from takeback.contract.plugin.back_off import BackOff, OwedCompensation
from takeback.contract.plugin.step_log import StepLog, StepRecord
from takeback.contract.text import count, some
from takeback.workflows.host_interface import cause_of
from takeback.workflows.hosts.compensation import MayPass
from takeback.workflows.sdk.local_activities import run_plugin_activity
from takeback.workflows.sdk.waiting import until

OWED_AFTER = 30.0
"""Seconds for which a revert waits for a compensation, from its first failure."""
MOST_AT_ONCE = 20
"""Further owed compensations wait their turn, so that an outage does not fill the history."""
_LONG_HISTORY, _FULL_HISTORY = 10_000, 40_000
"""In events or in kB. Only a workflow whose code still runs gets there, and Temporal terminates it at 51,200."""
_MOST_RESOURCES = 50


class OwingHost(Protocol):
    """What `OwedCompensations` needs of its host."""

    state: RunState
    step_log: StepLog

    @property
    def is_between_requests(self) -> bool: ...

    async def take_back(self, record: StepRecord, force: bool, attempt: int) -> RevertReport: ...

    def settle_owed(self, settled: Settled) -> None: ...


@dataclass
class _Job:
    """The attempts at one step's compensation."""

    record: StepRecord
    failures: int = 0
    since: float | None = None
    """When it first failed."""
    waits_for: tuple[str, ...] = ()
    last: MayPass | None = None
    force: bool = False
    is_awaited: bool = False
    """A revert waits for it."""
    is_urgent: bool = False
    """A revert has asked for it since its latest attempt began."""
    is_trying: bool = False
    has_turn: bool = False
    outcome: RevertReport | None = None


class OwedCompensations:
    def __init__(self, host: OwingHost) -> None:
        self._host = host
        self._jobs: dict[str, _Job] = {}
        self._turns = 0
        self._is_paused = False
        self._crashed = asyncio.Event()
        self._crash: BaseException | None = None

    def __contains__(self, id: str) -> bool:
        return id in self._jobs

    @property
    def hold_code(self) -> bool:
        return any(job.record.owed and job.record.owed.holds_code for job in self._jobs.values())

    @property
    def are_at_rest(self) -> bool:
        """Whether no attempt is running, and the run knows how each has ended."""
        return not any(job.is_trying or job.outcome for job in self._jobs.values())

    async def follow(self) -> None:
        """Go on with what an earlier history has left owed, and raise the error of a job that crashes."""
        self._is_paused = False
        for record in self._host.step_log.records.values():
            if record.owed and record.id not in self._jobs:
                self._start(_Job(record, record.owed.failures, record.owed.since, record.owed.waits_for))
        await self._crashed.wait()
        assert self._crash
        raise self._crash

    async def pause(self) -> None:
        """Start no further attempt in this history, and wait for those that are running."""
        self._is_paused = True
        await until(lambda: not any(job.is_trying for job in self._jobs.values()))

    async def revert(self, record: StepRecord, force: bool, holds_code: bool) -> RevertReport:
        """Take a step back, or report it as owed. One that is owed already is tried at once, and backs off anew."""
        job = self._jobs.get(record.id) or self._start(_Job(record))
        job.is_awaited = job.is_urgent = True
        job.force = force
        job.failures, job.since = 0, None

        def has_answered() -> bool:
            return bool(job.outcome or (job.last and not (job.is_urgent or job.is_trying)))

        await until(has_answered, OWED_AFTER if record.owed else None)
        if not self._is_known_to_fail(job):
            await until(lambda: job.outcome, OWED_AFTER)
        if not (job.outcome or record.owed or self._host.state.over):
            await _start_watch(record)
        # Nothing may be awaited from here on: the job ends once it is neither awaited nor known to the run as owed.
        job.is_awaited = False
        job.force = False  # What a person has forced now must not replace what somebody changes hours later.
        if job.outcome:
            self._drop(job)
            return job.outcome.model_copy(update={"owed": False})
        holds_code = holds_code or bool(record.owed and record.owed.holds_code)
        record.owed = OwedCompensation(job.since or workflow.time(), job.failures, holds_code, job.waits_for)
        problem = f"Its compensation is owed, and is tried again by itself. {job.last or 'An attempt is running.'}"
        return RevertReport(failed=EffectPart(), problem=problem, owed=True)

    def resources_after(self, record: StepRecord) -> list[str]:
        """What the steps that are newer than this one have yet to put back."""
        newer = self._newer_than(record)
        return resources.at_most(_MOST_RESOURCES, (name for each in newer for name in self._resources_of(each)))

    def _newer_than(self, record: StepRecord) -> list[StepRecord]:
        """The newer steps whose revert has begun and has not succeeded, oldest first."""
        journal, records = self._host.state.journal, self._host.step_log.records
        position = journal.get(record.id).position
        left = (a for a in journal.actions if a.position > position and (a.id in self._jobs or a.open))
        return [records[action.id] for action in left if action.id in records]

    def _is_pursued(self, record: StepRecord) -> bool:
        return record.id in self._jobs and self._jobs[record.id].outcome is None

    def _resources_of(self, record: StepRecord) -> list[str]:
        effects = record.effects
        known = (effects and effects.resources) or []
        if not self._is_pursued(record):
            return [name for name in known if name != resources.UNKNOWN]
        if effects and effects.resources is None and not effects.irreversible:
            known = [resources.name_of(kind) for kind in effects.kinds]
        has_own_compensation = record.child_is_run or (record.undo and not record.compensated)
        return [*known, resources.UNKNOWN] if has_own_compensation else known

    def _is_in_the_way(self, newer: StepRecord, job: _Job) -> bool:
        return bool(resources.overlapping(self._resources_of(newer), job.waits_for))

    def _in_the_way_of(self, job: _Job) -> list[StepRecord]:
        newer = self._newer_than(job.record) if job.waits_for else []
        return [each for each in newer if self._is_in_the_way(each, job)]

    async def _wait_for_newer(self, job: _Job, is_wanted: Callable[[], bool]) -> None:
        """Wait, with no turn and no timer, for the attempts at each newer step that is in the way."""
        self._turns -= job.has_turn
        job.has_turn = False

        def is_queued() -> bool:  # The request is about to ask for it, perhaps with force.
            work = self._host.state.work
            return work is not None and job.record.id in work.queue

        def must_wait(newer: StepRecord) -> bool:
            return is_wanted() and not job.is_urgent and self._is_pursued(newer) and self._is_in_the_way(newer, job)

        while nearest := next(filter(must_wait, self._in_the_way_of(job)), None):
            await until(lambda: not must_wait(nearest))
        await until(lambda: job.is_urgent or not is_queued())

    def _is_known_to_fail(self, job: _Job) -> bool:
        """Whether this compensation has had its time already, perhaps for another step."""
        others = (other.record for other in self._jobs.values() if other.record.owed)
        return bool(job.last and job.last.is_owed) or _name(job.record) in map(_name, others)

    def _start(self, job: _Job) -> _Job:
        self._jobs[job.record.id] = job
        asyncio.create_task(self._pursue(job)).add_done_callback(self._note_crash)
        return job

    def _note_crash(self, task: "asyncio.Task[None]") -> None:
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            self._crash = error
            self._crashed.set()

    def _drop(self, job: _Job) -> None:
        job.record.owed = None
        self._jobs.pop(job.record.id, None)

    async def _pursue(self, job: _Job) -> None:
        host = self._host
        action = host.state.journal.get(job.record.id)

        def is_wanted() -> bool:
            """Whether it is still to be done. A hand-back and a close end what is owed."""
            return job.is_awaited or (action.owed and not host.state.closing)

        def is_over() -> bool:
            return self._jobs.get(action.id) is not job

        pause: float | None = 0 if job.is_urgent else _pause_for(job) or 0
        while job.outcome is None:
            if job.waits_for:
                await self._wait_for_newer(job, is_wanted)
            else:
                await until(lambda: job.is_urgent or not is_wanted(), pause)
            await until(lambda: not self._is_paused and (self._has_turn(job) or not is_wanted()))
            if not is_wanted():
                break
            pause = await self._attempt(job)
        self._turns -= job.has_turn
        await until(lambda: is_over() or ((job.outcome is None or host.is_between_requests) and not self._is_paused))
        if not is_over():
            holds_code = bool(job.record.owed and job.record.owed.holds_code)
            self._drop(job)
            if job.outcome and (action.owed or job.record.undone):
                host.settle_owed(Settled(id=action.id, problem=job.outcome.problem, ends_retry=holds_code))

    def _has_turn(self, job: _Job) -> bool:
        return job.is_awaited or job.has_turn or self._turns < MOST_AT_ONCE

    async def _attempt(self, job: _Job) -> float | None:
        """Make one attempt, and return the pause before the next. With none to follow, the job has its outcome."""
        if not (job.is_awaited or job.has_turn):
            job.has_turn = True
            self._turns += 1
        job.is_urgent, job.is_trying = False, True
        pause = None
        try:
            job.outcome = await self._host.take_back(job.record, job.force, job.failures + 1)
        except MayPass as failure:
            job.last, job.waits_for = failure, failure.waits_for
            newer = self._in_the_way_of(job)
            if pursued := [each.id for each in newer if self._is_pursued(each)]:
                failure.reason = f"It waits for {some(pursued)}. {failure}"
            job.force = job.force and not failure.uses_up_force
            job.failures += failure.counts
            job.since = job.since or workflow.time()
            if job.record.owed:
                job.record.owed = replace(
                    job.record.owed, since=job.since, failures=job.failures, waits_for=job.waits_for
                )
            if newer and not pursued:
                problem = f"Revert {some(each.id for each in newer)} first, or hand that back as handled. {failure}"
                job.outcome = RevertReport(failed=EffectPart(), problem=problem)
            elif (pause := _pause_for(job)) is None:
                problem = f"Its compensation was given up after {count(job.failures, 'attempt')}. {failure}"
                job.outcome = RevertReport(failed=EffectPart(), problem=problem)
        except FailureError as error:
            job.outcome = RevertReport(failed=EffectPart(), problem=cause_of(error).reason)
        job.is_trying = False
        return pause


async def _start_watch(record: StepRecord) -> None:
    """Have a keeper started if the workflow is terminated, which would otherwise end the attempts."""
    step = {"key": record.key, "summary": f"the compensation of {record.id} ({record.label})", "due": None}
    with suppress(FailureError):
        await run_plugin_activity(names.WATCH_HELD_ACTIVITY, step, attempts=1)


def _name(record: StepRecord) -> str:
    return record.undo.activity if record.undo else record.tool


def _pause_for(job: _Job) -> float | None:
    usual = BackOff()
    pause = (job.record.back_off or usual).pause_after(job.failures, workflow.time() - (job.since or workflow.time()))
    info = workflow.info()
    length = max(info.get_current_history_length(), info.get_current_history_size() // 1000)
    if pause is None or length > _FULL_HISTORY:
        return None
    pause = job.last.pause if job.last and job.last.pause else pause
    return max(pause, usual.longest_pause) if length > _LONG_HISTORY and not job.is_awaited else pause
