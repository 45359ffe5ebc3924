"""What a way in has to supply. It holds no rule of recovery: it does as it is told, and says what happened."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError, FailureError, TimeoutError

from takeback.contract.json_type import Json
from takeback.contract.model.base import Refusal
from takeback.contract.model.journal import Action, Archive
from takeback.contract.model.orders import (
    ArchiveMatches,
    Hold,
    Resume,
    RetryStep,
    Revert,
    RevertSeveral,
    SearchArchive,
    SetCheckpoint,
)
from takeback.contract.model.reports import Checkpointed, Delivered, Held, Precheck, PrecheckQuery, Report, RevertReport
from takeback.contract.model.state import ParsedRequest


def cause_of(error: FailureError) -> Refusal:
    cause = error.cause if isinstance(error, ActivityError) and error.cause else error
    if isinstance(cause, TimeoutError):
        return Refusal(code="worker_lost", reason="No worker finished it, in any of the attempts allowed.")
    code = cause.type if isinstance(cause, ApplicationError) else None
    return Refusal(code=code or "host_failed", reason=getattr(cause, "message", str(cause)))


class Host(ABC):
    """Its methods are workflow code. An activity failure that one lets through is reported to the run."""

    report: Callable[[Report], None]
    """Tells the run what the agent did. `Recovery` sets it."""
    channels: Sequence[str] = ()
    """By which it can `notify`."""
    has_more_batches = False
    """Another batch is reported at once after this one, with no wait in between."""
    is_archiving = False
    """Meanwhile it reads no more of a log, or sealing would never catch up with a long one."""

    @abstractmethod
    async def hold(self, order: Hold) -> Held:
        """Return once the agent cannot act, and all that it did has been reported."""

    @abstractmethod
    async def revert(self, order: Revert) -> RevertReport: ...

    @abstractmethod
    async def retry(self, order: RetryStep) -> None: ...

    @abstractmethod
    async def resume(self, order: Resume) -> Held: ...

    @abstractmethod
    async def stop(self) -> None: ...

    async def revert_several(self, order: RevertSeveral) -> list[RevertReport]:
        """Of the first so many. A host that can do more at a time does."""
        return [await self.revert(single) for single in order.singly()[:1]]

    async def deliver(self, action: Action) -> Delivered:
        raise NotImplementedError("A host whose effects are held back must deliver them.")

    async def follow(self) -> None:
        """Runs beside the run for as long as it is served, to report what happens outside workflow code."""
        await workflow.wait_condition(lambda: False)

    async def end_recording(self) -> None:
        """The run is about to close, so nothing more that it records could be undone."""
        return None

    async def close(self) -> None:
        """The run has closed: let go of whatever was kept for it."""
        return None

    async def mark(self, order: SetCheckpoint) -> None:
        self.report(Checkpointed(label=order.label, request=order.request))

    async def drain(self, for_revert: bool) -> Refusal | None:
        """Report whatever is not yet in the journal. Return a reason if nothing may be written now."""
        return None

    async def inspect(self, question: PrecheckQuery) -> Precheck:
        return Precheck()

    async def notify(self, message: Json) -> None:
        raise NotImplementedError("A host with channels must notify.")

    @property
    def is_leaving(self) -> bool:
        """The run is about to move to another workflow, which can notify in its place."""
        return False

    def objection(self, ask: ParsedRequest) -> Refusal | None:
        """What is wrong with a request, where only the host can tell."""
        return None

    def describe(self) -> Json:
        """What the host adds to the status."""
        return {}

    async def store_segment(self, archive: Archive) -> str | None:
        """Store old entries and return a reference. A host with no store returns None, and all is carried."""
        return None

    async def load_segment(self, ref: str) -> Archive:
        raise NotImplementedError("A host that seals must also unseal.")

    async def search(self, wanted: SearchArchive) -> ArchiveMatches:
        raise NotImplementedError("A host with a store must search it.")

    def needs(self, action: Action) -> bool:
        """It may not be sealed yet."""
        return False
