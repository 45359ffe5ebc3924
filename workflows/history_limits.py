"""Keeps a run within Temporal's limits: says when to continue as new, and archives enough of the journal to fit."""

import json

from temporalio import workflow
from temporalio.exceptions import FailureError

from takeback.contract import names
from takeback.contract.model.journal import Action
from takeback.contract.model.state import RunState
from takeback.contract.rules import archiving
from takeback.contract.rules.revert import stages
from takeback.workflows.host_interface import Host, cause_of

# Temporal ends a history at 51,200 events or 50 MB, and refuses its 2,001st update and its 10,001st signal.
SOFT_MAX_EVENTS = 4000
SOFT_MAX_BYTES = 3_000_000
HARD_MAX_EVENTS = 8000
HARD_MAX_BYTES = 10_000_000
REQUESTS_PER_HISTORY = 1000
GROWTH_PER_HISTORY = 5000
"""The most actions and events that one history may add before they are archived."""
CARRIED_BYTES = 1_800_000
"""The largest state that is carried to a new history. Temporal's limit for a payload is 2 MB."""
_EVENTS_BETWEEN_TRIES = 500
_LONGEST_PAUSE = 600


def has_long_run_patch() -> bool:
    """Whether this history may revert in stages and continue as new while busy.

    Call it only where it matters, so that a short run's history has no marker for it.
    """
    return workflow.patched(names.LONG_PATCH)


class HistoryLimits:
    def __init__(self, state: RunState, host: Host) -> None:
        self._state = state
        self._host = host
        self._info = workflow.info()
        self._max_unarchived = self._unarchived + GROWTH_PER_HISTORY
        self._next_try = 0
        self.requests = 0
        """How many requests this history has taken."""

    @property
    def _unarchived(self) -> int:
        return len(self._state.events) + len(self._state.journal.actions)

    def _exceeds(self, events: int, size: int) -> bool:
        return self._info.get_current_history_length() > events or self._info.get_current_history_size() > size

    @property
    def may_try(self) -> bool:
        """Whether to try to continue as new. False for a while after the state was found too large."""
        return self._info.get_current_history_length() >= self._next_try

    @property
    def is_over_soft_limit(self) -> bool:
        """Whether the history is long enough to continue as new between two stages of a revert."""
        is_long = self._exceeds(SOFT_MAX_EVENTS, SOFT_MAX_BYTES) or self._info.is_continue_as_new_suggested()
        return self.is_over_hard_limit or (is_long and self.may_try)

    @property
    def is_over_hard_limit(self) -> bool:
        """Whether the run must continue as new now, without waiting to be idle."""
        is_busy = self.requests > REQUESTS_PER_HISTORY or self._unarchived > self._max_unarchived
        return (is_busy or self._exceeds(HARD_MAX_EVENTS, HARD_MAX_BYTES)) and self.may_try

    def state_fits(self, requests: object = None) -> bool:
        """Whether the state and the queued `requests` fit in a continue-as-new's payload.

        Temporal would end a run that tried to carry more. A plugin's run always fits, because it is sent in chunks.
        """
        if self._state.setup.in_workflow or len(json.dumps([self._state.wire(), requests])) <= CARRIED_BYTES:
            return True
        self._next_try = self._info.get_current_history_length() + _EVENTS_BETWEEN_TRIES
        return False

    async def archive(self, continuing: bool) -> bool:
        """Archive as much of the journal as possible. False if the host failed to store it."""
        state, host = self._state, self._host

        def stays(action: Action) -> bool:
            is_next = not continuing and state.work is not None and stages.is_pending(state.work, action)
            return is_next or host.needs(action)

        host.is_archiving = True
        try:
            while (archive := archiving.next_archive(state, stays)) and (
                ref := await host.store_segment(archive)
            ) is not None:
                archiving.drop(state, archive, ref)
        except FailureError as error:
            state.notice(f"Old entries could not be moved to the store: {cause_of(error).reason}")
            return False
        finally:
            host.is_archiving = False
        return True

    async def archive_for_next_stage(self, continuing: bool) -> None:
        """Archive before a revert's next stage, and wait while that fails and the state is too large.

        So on a full disk, a revert loads no more than the run can carry.
        """
        pause = 1
        while not await self.archive(continuing) and not self.state_fits():
            await workflow.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)
