"""Notices that Temporal has reset the workflow, and keeps its run still until the abandoned branch has been read."""

import asyncio
import math
from collections import Counter, deque
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.exceptions import FailureError

from takeback.contract import names
from takeback.contract.plugin.abandoned_branch import AbandonedBranch
from takeback.workflows.hosts.steps import StepHost
from takeback.workflows.messages.plugin_inbox import Signal
from takeback.workflows.sdk import internals
from takeback.workflows.sdk.local_activities import UNTIL_DONE, poll_plugin_activity
from takeback.workflows.sdk.waiting import until

T = TypeVar("T")

current_watch: "ContextVar[ResetWatch]" = ContextVar("takeback.reset_watch")
"""How a keeper gets the watch that its interceptor has made."""
_deals_with_resets: ContextVar[float] = ContextVar("takeback.deals_with_resets", default=0)
"""How many resets this task deals with. After one more, it waits in `cleared` like any other task."""


class ResetWatch:
    """Make it while the workflow's interceptors are set up. It adds nothing to a history that is never reset."""

    def __init__(self) -> None:
        self._host: StepHost | None = None
        self._noticed = self._cleared = 0
        self._read_up_to = 0
        """The length of the history when it was last looked at for resets."""
        self.messages_seen = 0
        """How many of the user's signals and updates came before the reset."""
        self._waiting: list[object] = []
        """The requests and reports that were queued then."""
        self._carried: Counter[str] | None = None
        """The signals of the history before, if the reset came before the run had begun. All since are queued too."""
        internals.before_reset(self._notice)

    def _notice(self) -> None:
        self._noticed += 1
        if (host := self._host) and not host.inbox.suspended:
            self.messages_seen = host.step_log.messages_seen
            self._waiting = [*host.inbox.requests, *host.inbox.reports]
            host.inbox.suspended = True

    def guard(self, host: StepHost, carried: list[Signal], messages_seen: int = 0) -> None:
        """Suspend this host's run at a reset, also at one that came before the run had begun.

        The history before this one has left the signals `carried`, and had seen so many of the user's messages.
        """
        if not host.step_log.rules.began_before_0_4:
            self._host, self.messages_seen = host, messages_seen
            host.inbox.suspended = self._is_pending
            self._carried = Counter(name for name, _ in carried) if self._is_pending else None

    @property
    def has_noticed_one(self) -> bool:
        return self._noticed > 0

    @property
    def _is_pending(self) -> bool:
        return self._host is not None and self._noticed != self._cleared

    async def run(self, work: Coroutine[Any, Any, T], adopt: Callable[[AbandonedBranch], Coroutine[Any, Any, T]]) -> T:
        """Do the work that ends this history. After a reset that is not harmless, `adopt` ends it instead."""
        if self._host is None:
            return await work
        task = asyncio.create_task(work)
        _deals_with_resets.set(math.inf)

        def needs_attention() -> bool:
            return self._is_pending or task.done()

        async def adopt_until_next_reset(branch: AbandonedBranch, noticed: int) -> T:
            _deals_with_resets.set(noticed)
            return await adopt(branch)

        while await until(needs_attention) and self._is_pending:
            if branch := await self._read_branch(self._host):
                task.cancel()
                self._host.recovery.stop()
                task = asyncio.create_task(adopt_until_next_reset(branch, self._noticed))
                if await self._ends_before_next_reset(task):
                    break
                task.cancel()  # That reset has abandoned whatever followed this adoption, so the branch is read again.
        return task.result()

    async def _ends_before_next_reset(self, task: "asyncio.Task[T]") -> bool:
        noticed = self._noticed
        await until(lambda: task.done() or self._noticed != noticed)
        return self._noticed == noticed

    async def _read_branch(self, host: StepHost) -> AbandonedBranch | None:
        """None if the reset is harmless, or if another has come meanwhile."""
        noticed, length = self._noticed, workflow.info().get_current_history_length()
        # A run on its way to another workflow cannot go on from here: that workflow was the abandoned branch's.
        question = {"after": self._read_up_to, "needsJournal": host.inbox.transferring}
        question["allQueued"] = self._carried is not None
        try:
            answer = await poll_plugin_activity(names.RESET_ACTIVITY, question, math.inf, UNTIL_DONE)
        except FailureError as error:  # This fails only the workflow task, which Temporal tries again.
            raise RuntimeError("The workflow was reset, and its abandoned branch cannot be read.") from error
        branch = AbandonedBranch.model_validate(answer)
        if noticed != self._noticed:
            return None
        if branch.commands or question["needsJournal"]:
            return branch
        self._read_up_to, self._cleared, self._carried = length, noticed, None
        host.inbox.suspended = False
        return None

    async def empty_inbox(self, branch: AbandonedBranch) -> None:
        """Leave only what was sent after the reset, for the next history. A repeated `retry` would go on unasked."""
        assert self._host
        inbox = self._host.inbox
        inbox.transferring = True
        await until(lambda: not inbox.callers)
        await self.cleared()
        repeats = Counter(branch.repeated) + Counter(self._carried)
        _drop_repeats(inbox.requests, self._waiting, repeats, lambda queued: names.handler(queued.command))
        if branch.journal:  # Else the reports are all that tells of the branch's effects.
            _drop_repeats(inbox.reports, self._waiting, repeats, lambda report: report[0])
        inbox.reports = deque(report for report in inbox.reports if report[0] != names.UNHANDLED_SIGNAL)
        inbox.suspended = False

    async def cleared(self) -> None:
        """Before a command, or a change to the inbox: wait until a reset has proved harmless, and else for ever."""
        if self._noticed > _deals_with_resets.get():
            await until(lambda: not self._is_pending)

    def once_cleared(self, start: Callable[[], Any]) -> Any:
        """The same for a command that is started with no wait. Returns its handle, or a task that stands for it."""
        # An overtaken adoption only reads. Held back, it would not replay: a worker may be told of the reset together
        # with the timer that leads to its next local activity, and a replay only after that.
        if not self._is_pending or _deals_with_resets.get():
            return start()

        async def later() -> Any:
            await self.cleared()
            return await start()

        return asyncio.create_task(later())


def _drop_repeats(queue: deque[T], waiting: list[object], repeats: Counter[str], name_of: Callable[[T], str]) -> None:
    fresh = []
    for each in queue:
        if not any(each is old for old in waiting):
            repeats[name_of(each)] -= 1
            fresh += [each] * (repeats[name_of(each)] < 0)
    queue.clear()
    queue.extend(fresh)
