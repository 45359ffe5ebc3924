"""Showing a run's state in Temporal's own lists, so that a held run does not look like a healthy one."""

from temporalio import workflow
from temporalio.common import SearchAttributeKey

from takeback.contract import names
from takeback.contract.state import RunState

_STATE = SearchAttributeKey.for_keyword(names.STATE_ATTRIBUTE)
_NEEDS_PERSON = SearchAttributeKey.for_bool(names.NEEDS_PERSON_ATTRIBUTE)


class Visibility:
    def __init__(self) -> None:
        # Setting an attribute that the server does not know fails the task. Whoever started the run has found out.
        self._registered = workflow.info().typed_search_attributes.get(_STATE) is not None
        self._shown: tuple[str, bool] | None = None
        self._agent: str | None = None

    def show(self, run: RunState) -> None:
        current = (run.state, run.needs_person)
        if (current, run.agent) == (self._shown, self._agent):
            return
        workflow.upsert_memo(
            {names.STATE_ATTRIBUTE: current[0], names.NEEDS_PERSON_ATTRIBUTE: current[1], names.AGENT_MEMO: run.agent}
        )
        if self._registered and current != self._shown:
            workflow.upsert_search_attributes([_STATE.value_set(current[0]), _NEEDS_PERSON.value_set(current[1])])
        self._shown, self._agent = current, run.agent
