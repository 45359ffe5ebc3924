"""Showing a run's state in Temporal's own lists, so that a held run does not look like a healthy one."""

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

    def attributes(self) -> TypedSearchAttributes | None:
        """For a workflow that is to carry the run on."""
        if not (self._registered and self._shown):
            return None
        state, needs_person = self._shown
        return TypedSearchAttributes(
            [SearchAttributePair(_STATE, state), SearchAttributePair(_NEEDS_PERSON, needs_person)]
        )

    def show(self, run: RunState, routine: bool = False) -> None:
        """A `routine` step opens and closes no item, so that it costs no look at the whole journal."""
        if routine and self._shown and (run.state, run.agent) == (self._shown[0], self._agent):
            return
        current = (run.state, run.needs_person)
        stuck = len(run.open_items) - bool(run.failure) if current[1] else 0
        not_redone = self._not_redone if run.work else len(run.not_redone)
        if (
            (current, run.agent) == (self._shown, self._agent)
            and (stuck == self._stuck or run.work or not workflow.patched(names.STUCK_PATCH))
            and (not_redone == self._not_redone or not workflow.patched(names.NOT_REDONE_PATCH))
        ):
            return
        memo: Json = {
            names.STATE_ATTRIBUTE: current[0],
            names.NEEDS_PERSON_ATTRIBUTE: current[1],
            names.AGENT_MEMO: run.agent,
            names.FAILED_MEMO: has_failed(run),
        }
        if not self._shown:  # A keeper, or a history that continues another, started later than its run.
            memo[names.STARTED_MEMO] = run.journal.checkpoints[0].at
        if stuck != self._stuck or (not self._shown and names.STUCK_MEMO in workflow.info().raw_memo):
            memo[names.STUCK_MEMO] = stuck
        if not_redone != self._not_redone or (not self._shown and names.NOT_REDONE_MEMO in workflow.info().raw_memo):
            memo[names.NOT_REDONE_MEMO] = not_redone
        if (phase := _phase(current)) and phase != _phase(self._shown):
            memo[names.SINCE_MEMO] = workflow.now().isoformat()
        workflow.upsert_memo(memo if self._shown else {**self._first_memo, **memo})
        if self._registered and current != self._shown:
            workflow.upsert_search_attributes([_STATE.value_set(current[0]), _NEEDS_PERSON.value_set(current[1])])
        self._shown, self._agent, self._stuck, self._not_redone = current, run.agent, stuck, not_redone


def _phase(shown: tuple[str, bool] | None) -> str | None:
    """What the metrics time."""
    return shown and ("waiting" if shown[1] else "reverting" if shown[0] in REVERTING else None)
