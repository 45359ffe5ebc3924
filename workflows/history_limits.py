"""Keeping a run inside Temporal's limits: when a history is full enough, and making the state small enough to leave."""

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
ROOMY_EVENTS, ROOMY_BYTES = 4000, 3_000_000
PRESSED_EVENTS, PRESSED_BYTES = 8000, 10_000_000
REQUESTS_PER_HISTORY = 1000
GROWTH_PER_HISTORY = 5000
"""In actions and events that wait to be sealed."""
CARRIED_BYTES = 1_800_000
"""A payload has at most 2 MB."""
_EVENTS_BETWEEN_TRIES = 500
_LONGEST_PAUSE = 600


def has_long_run_patch() -> bool:
    """Asked only where it matters, so that a short run's history has no marker for it."""
    return workflow.patched(names.LONG_PATCH)


class HistoryLimits:
    def __init__(self, state: RunState, host: Host) -> None:
        self._state, self._host, self._info = state, host, workflow.info()
        self._most_unsealed = self._unsealed + GROWTH_PER_HISTORY
        self._next_try = 0
        self.requests = 0
        """Those that this history has taken up."""

    @property
    def _unsealed(self) -> int:
        return len(self._state.events) + len(self._state.journal.actions)

    def _exceeds(self, events: int, size: int) -> bool:
        return self._info.get_current_history_length() > events or self._info.get_current_history_size() > size

    @property
    def may_try(self) -> bool:
        """False for a while after the run was found too large to leave."""
        return self._info.get_current_history_length() >= self._next_try

    @property
    def is_used_up(self) -> bool:
        """Enough to move on between two stages of a revert."""
        is_long = self._exceeds(ROOMY_EVENTS, ROOMY_BYTES) or self._info.is_continue_as_new_suggested()
        return self.is_pressed or (is_long and self.may_try)

    @property
    def is_pressed(self) -> bool:
        """The run has found no quiet moment to move on, and may wait for one no longer."""
        is_busy = self.requests > REQUESTS_PER_HISTORY or self._unsealed > self._most_unsealed
        return (is_busy or self._exceeds(PRESSED_EVENTS, PRESSED_BYTES)) and self.may_try

    def can_leave(self, letters: object = None) -> bool:
        """Temporal would end a run that tried to carry more. A workflow's run sends what is too large by shelves."""
        if self._state.setup.in_workflow or len(json.dumps([self._state.wire(), letters])) <= CARRIED_BYTES:
            return True
        self._next_try = self._info.get_current_history_length() + _EVENTS_BETWEEN_TRIES
        return False

    async def make(self, leaving: bool) -> bool:
        """Seal what can be. False if the host has failed to."""
        state, host = self._state, self._host

        def stays(action: Action) -> bool:
            is_next = not leaving and state.work is not None and stages.is_pending(state.work, action)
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

    async def make_for_next_stage(self, leaving: bool) -> None:
        """While nothing can be sealed, as on a full disk, a revert loads no more than the run can carry."""
        pause = 1
        while not await self.make(leaving) and not self.can_leave():
            await workflow.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)
