"""The interface of a host, which carries out a run's orders and reports what happened.

A host holds no rule of recovery. The implementations are in `hosts/`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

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
    """Turn an activity's failure into a code and a reason for the user."""
    cause = error.cause if isinstance(error, ActivityError) and error.cause else error
    if isinstance(cause, TimeoutError):
        return Refusal(code="worker_lost", reason="No worker finished it, in any of the attempts allowed.")
    code = cause.type if isinstance(cause, ApplicationError) else None
    return Refusal(code=code or "host_failed", reason=getattr(cause, "message", str(cause)))


class Host(ABC):
    """Carries out the orders of one kind of run.

    Its methods are workflow code. An activity failure that one lets through is reported to the run.
    """

    report: Callable[[Report], None]
    """Tells the run what the agent did. `Recovery` sets it."""
    channels: Sequence[str] = ()
    """The channels that `notify` can use."""
    notified: Mapping[str, str] = {}
    """When people were first notified of each step that waits for approval, by the time at which it asked."""
    has_more_batches = False
    """Another batch of the log will be reported right after the present one."""
    is_archiving = False
    """The journal is being archived. The host reads no more of the log meanwhile, or archiving might never end."""

    @abstractmethod
    async def hold(self, order: Hold) -> Held:
        """Stop the agent from acting. Returns once all that it did has been reported."""

    @abstractmethod
    async def revert(self, order: Revert) -> RevertReport: ...

    @abstractmethod
    async def retry(self, order: RetryStep) -> None: ...

    @abstractmethod
    async def resume(self, order: Resume) -> Held: ...

    @abstractmethod
    async def stop(self) -> None: ...

    async def revert_several(self, order: RevertSeveral) -> list[RevertReport]:
        """Revert the first actions of a batch, and return a result for each. By default, only the first."""
        return [await self.revert(single) for single in order.singly()[:1]]

    async def deliver(self, action: Action) -> Delivered:
        raise NotImplementedError("A host whose effects are held back must deliver them.")

    async def follow(self) -> None:
        """Report what happens outside workflow code. It runs for as long as the run is served."""
        await workflow.wait_condition(lambda: False)

    async def end_recording(self) -> None:
        """Stop recording actions. The run is about to close, so they could not be undone."""
        return None

    async def close(self) -> None:
        """Release whatever was kept for the run, which has closed."""
        return None

    async def set_checkpoint(self, order: SetCheckpoint) -> None:
        self.report(Checkpointed(label=order.label, request=order.request))

    async def drain(self, for_revert: bool) -> Refusal | None:
        """Report whatever is not yet in the journal. Return a reason if nothing may be written now."""
        return None

    async def inspect(self, query: PrecheckQuery) -> Precheck:
        return Precheck()

    async def notify(self, message: Json) -> None:
        raise NotImplementedError("A host with channels must notify.")

    @property
    def is_leaving(self) -> bool:
        """Whether the run is about to pass to another workflow, which will notify in its place."""
        return False

    def objection(self, parsed: ParsedRequest) -> Refusal | None:
        """Refuse a request for a reason that only the host can know."""
        return None

    def describe(self) -> Json:
        """The fields that the host adds to the run's status."""
        return {}

    async def store_segment(self, archive: Archive) -> str | None:
        """Store old journal entries and return a reference. With None, they stay in the workflow's state."""
        return None

    async def load_segment(self, ref: str) -> Archive:
        raise NotImplementedError("A host that stores segments must also load them.")

    async def search(self, wanted: SearchArchive) -> ArchiveMatches:
        raise NotImplementedError("A host with a store must search it.")

    def needs(self, action: Action) -> bool:
        """Whether the action must stay in the workflow's state, and may not be archived yet."""
        return False
