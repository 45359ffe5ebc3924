"""Starting the workflow of a supervised or attached run, for the first time or again."""

from temporalio.client import Client
from temporalio.common import SearchAttributeKey, SearchAttributePair, TypedSearchAttributes
from temporalio.service import RPCError, RPCStatusCode

from takeback.contract import names
from takeback.contract.json_type import Json

_ATTRIBUTES = TypedSearchAttributes(
    [
        SearchAttributePair(SearchAttributeKey.for_keyword(names.STATE_ATTRIBUTE), "acted"),
        SearchAttributePair(SearchAttributeKey.for_bool(names.NEEDS_PERSON_ATTRIBUTE), False),
    ]
)


async def start_run_workflow(client: Client, start: Json, queue: str, replaces: str | None = None) -> None:
    """Start a run's workflow with `start` as its input. Lists leave out the execution that it `replaces`."""
    setup = start["setup"]
    memo = {
        names.LABEL_MEMO: setup["label"],
        names.WORKSPACE_MEMO: setup["workspace"],
        names.STATE_ATTRIBUTE: "acted",
        names.ATTACHED_MEMO: setup["attached"],
    }
    if replaces:
        memo[names.ORIGIN_MEMO] = replaces

    async def start_with(attributes: TypedSearchAttributes | None) -> None:
        await client.start_workflow(
            names.RUN_WORKFLOW, start, id=setup["runId"], task_queue=queue, memo=memo, search_attributes=attributes
        )

    try:
        await start_with(_ATTRIBUTES)
    except RPCError as error:
        if error.status != RPCStatusCode.INVALID_ARGUMENT:
            raise
        await start_with(None)  # This cluster does not have them, so the memo has to do.
