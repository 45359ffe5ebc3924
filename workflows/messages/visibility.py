"""Shows a run's state in its memo and search attributes, so that a held run stands out in Temporal's lists."""

from temporalio import workflow
from temporalio.common import SearchAttributeKey, SearchAttributePair, TypedSearchAttributes

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.model.state import RunState
from takeback.contract.rules.failed_outcome import has_failed

REVERTING = ("undoing", "restoring")

_STATE = SearchAttributeKey.for_keyword(names.STATE_ATTRIBUTE)
_NEEDS_PERSON = SearchAttributeKey.for_bool(names.NEEDS_PERSON_ATTRIBUTE)


class Visibility:
    def __init__(self, searchable: bool = False, memo: Json | None = None) -> None:
        # Setting an attribute that the server does not know fails the task. Whoever started the run has found out.
        self._registered = searchable or workflow.info().typed_search_attributes.get(_STATE) is not None
        self._first_memo = memo or {}
        self._shown: tuple[str, bool] | None = None
        self._agent: str | None = None
        self._stuck = self._not_redone = 0
        self._had_failing_step = False
        self._memo: Json = {}
        self._unsent: Json = {}
        self.waits_for_end = False
        """The workflow is about to close, so a mere change of the agent's status can go with its last `upsert`."""

    def attributes(self) -> TypedSearchAttributes | None:
        """The search attributes for a workflow that takes the run over."""
        if not (self._registered and self._shown):
            return None
        state, needs_person = self._shown
        return TypedSearchAttributes(
            [SearchAttributePair(_STATE, state), SearchAttributePair(_NEEDS_PERSON, needs_person)]
        )

    def upsert(self, memo: Json) -> None:
        """Write these keys of the memo, with those that have waited."""
        if unsent := self._unsent | memo:
            changed = {key: value for key, value in unsent.items() if self._memo.get(key, self) != value}
            workflow.upsert_memo(changed or unsent)  # A history that has this command must get it again.
            self._memo |= unsent
            self._unsent = {}

    def show(self, run: RunState, routine: bool = False) -> None:
        """Update the memo and the search attributes, if they have changed.

        A `routine` report opens and closes no item, so it is spared a pass over the whole journal.
        """
        routine = routine and not self._had_failing_step  # The end of such a step is routine, and does matter.
        if routine and self._shown and (run.state, run.agent) == (self._shown[0], self._agent):
            return
        self._had_failing_step = bool(run.failing)
        current = (run.state, run.needs_person)
        stuck = len(run.open_items) - bool(run.failure) if current[1] else 0
        not_redone = self._not_redone if run.work else len(run.not_redone)
        if self._is_up_to_date(run, current, stuck, not_redone):
            return
        memo: Json = {
            names.STATE_ATTRIBUTE: current[0],
            names.NEEDS_PERSON_ATTRIBUTE: current[1],
            names.AGENT_MEMO: run.agent,
            names.FAILED_MEMO: has_failed(run),
        }
        if not self._shown:  # A keeper, or a history that continues another, started later than its run.
            memo[names.STARTED_MEMO] = run.journal.checkpoints[0].at
            if run.setup.in_workflow:  # By which gc tells the runs of one id apart.
                memo[names.KEY_MEMO] = run.setup.key
        if stuck != self._stuck or self._is_inherited(names.STUCK_MEMO):
            memo[names.STUCK_MEMO] = stuck
        if not_redone != self._not_redone or self._is_inherited(names.NOT_REDONE_MEMO):
            memo[names.NOT_REDONE_MEMO] = not_redone
        if (phase := _phase(current)) and phase != _phase(self._shown):
            memo[names.SINCE_MEMO] = workflow.now().isoformat()
        if self.waits_for_end and current == self._shown and not current[1]:
            self._unsent |= memo
        else:
            self.upsert(memo if self._shown else {**self._first_memo, **memo})
        if self._registered and current != self._shown:
            workflow.upsert_search_attributes([_STATE.value_set(current[0]), _NEEDS_PERSON.value_set(current[1])])
        self._shown = current
        self._agent = run.agent
        self._stuck = stuck
        self._not_redone = not_redone

    def _is_up_to_date(self, run: RunState, current: tuple[str, bool], stuck: int, not_redone: int) -> bool:
        """Whether there is nothing new to show. Each patch is consulted only where it matters, and in this order."""
        if (current, run.agent) != (self._shown, self._agent):
            return False
        if stuck != self._stuck and not run.work and workflow.patched(names.STUCK_PATCH):
            return False
        return not_redone == self._not_redone or not workflow.patched(names.NOT_REDONE_PATCH)

    def _is_inherited(self, key: str) -> bool:
        """Whether the memo still has the key from the history before this one."""
        return not self._shown and key in workflow.info().raw_memo


def _phase(shown: tuple[str, bool] | None) -> str | None:
    """The phase whose duration the metrics show, if the run is in one."""
    return shown and ("waiting" if shown[1] else "reverting" if shown[0] in REVERTING else None)
