"""Archives the old steps of a plugin's run, in small workflows that stay open for as long as the run does."""

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from takeback.contract import names
from takeback.contract.model.state import Setup
from takeback.contract.plugin.carryover import ArchivedSteps, ChunkRef, chunks_of, compress, decompress
from takeback.workflows.history_limits import has_long_run_patch
from takeback.workflows.sdk import local_activities
from takeback.workflows.sdk.internals import set_raw_query_handler
from takeback.workflows.sdk.waiting import end_workflow_task

_CHECK_INTERVAL = 7 * 86400.0
_FETCH_TIMEOUT = 600.0
_CHUNKS_PER_TASK = 4


class StepArchive:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._added = 0
        self._waiting: list[tuple[str, str]] = []

    def are_allowed(self) -> bool:
        return has_long_run_patch()

    def add(self, archived: ArchivedSteps) -> str:
        """Queue steps for archiving, and return their reference. It is valid once `start` has returned."""
        self._added += 1
        history = workflow.info().original_execution_run_id
        name = f"{names.keeper_id(self._setup.run_id)}/steps-{history}-{self._added}"
        chunks = chunks_of(compress(archived))
        self._waiting += [(f"{name}-{index}", text) for index, text in enumerate(chunks)]
        return f"{name}:{len(chunks)}"

    async def start(self) -> None:
        """Start a workflow for each queued chunk."""
        run_id = self._setup.run_id
        keys = (None, self._setup.parent_key or self._setup.key, self._setup.key)
        # In the order in which they pass the run on, so that checking each in turn cannot miss it.
        holders = list(dict.fromkeys([run_id, *(names.keeper_id(run_id, key) for key in keys)]))
        while self._waiting:
            id, text = self._waiting.pop(0)
            await workflow.start_child_workflow(
                names.ARCHIVE_WORKFLOW,
                args=[text, holders],
                id=id,
                parent_close_policy=workflow.ParentClosePolicy.ABANDON,
            )


async def fetch(ref: str) -> ArchivedSteps:
    name, _, chunks = ref.rpartition(":")
    texts = []
    for index in range(int(chunks)):
        chunk = ChunkRef(workflow_id=f"{name}-{index}", ended="shelved")
        if (
            text := await local_activities.poll_plugin_activity(names.FETCH_ACTIVITY, chunk.wire(), _FETCH_TIMEOUT)
        ) is None:
            raise ApplicationError(f"{chunk.workflow_id} does not answer. Has its task queue a worker?")
        texts.append(text)
        if len(texts) % _CHUNKS_PER_TASK == 0:
            await end_workflow_task()
    return ArchivedSteps.model_validate_json(decompress("".join(texts)))


async def serve_chunk(chunk: str, holders: list[str]) -> None:
    """Answer queries for a chunk until none of the `holders` is open.

    Temporal deletes a closed workflow after a while, so this one must outlive all that could need it.
    """
    local_activities.choose_local_or_regular()
    set_raw_query_handler(names.CARRYOVER_QUERY, lambda *_: chunk)
    is_needed = True
    while is_needed:
        await workflow.sleep(_CHECK_INTERVAL)
        is_needed = await _any_is_open(holders)


async def _any_is_open(ids: list[str]) -> bool:
    for id in ids:
        question = {"workflowId": id, "runId": None, "keeperRun": "", "waits": False}
        if (
            await local_activities.run_plugin_activity(names.VERIFY_ACTIVITY, question, local_activities.UNTIL_DONE)
            is None
        ):
            return True
    return False
