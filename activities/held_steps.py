"""Sees to it that a step's held mail, or its owed compensation, is not forgotten if its workflow is cut off."""

from contextlib import suppress

from temporalio.client import (
    Client,
    WorkflowExecutionStatus,
    WorkflowQueryFailedError,
)
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from takeback.activities.finished_runs import CALL_TIMEOUT, awaits_keeper, describe, how_cut_off, is_open, last_holder
from takeback.activities.workflow_lookup import start_keeper_for
from takeback.contract import names
from takeback.contract.json_type import Json


async def start_watch(client: Client, workflow_id: str, run_id: str | None, step: Json) -> None:
    """Start the workflow that looks in on a step, unless it has one. `step` has its `key`, `summary` and `due`."""
    if not (execution := await describe(client, workflow_id, run_id)):
        return
    with suppress(WorkflowAlreadyStartedError):
        await client.start_workflow(
            names.HELD_WORKFLOW,
            {**step, "run": workflow_id, "holder": [execution.id, execution.run_id]},
            id=f"{names.KEEPER_PREFIX}held-{step['key']}",
            task_queue=execution.task_queue,
            rpc_timeout=CALL_TIMEOUT,
        )


async def check(client: Client, question: Json) -> Json:
    """Find out what has become of a step, and start the keeper of a workflow that was cut off while it was pending.

    The answer's `step` is `done`, `pending`, or `stranded` if no workflow can go on with it.
    """
    execution = await describe(client, *question["holder"])
    if execution is None:
        return {"step": "stranded", "why": "its history is gone"}
    holder = await last_holder(client, execution)
    was_stopped = holder.status in (WorkflowExecutionStatus.TERMINATED, WorkflowExecutionStatus.TIMED_OUT)
    if not (is_open(holder) or was_stopped):
        return {"step": "done"}
    pending: Json = {"step": "pending", "holder": [holder.id, holder.run_id]}
    handle = client.get_workflow_handle(holder.id, run_id=holder.run_id)
    try:
        if (held := await handle.query(names.HOLDS_QUERY, question["key"], rpc_timeout=CALL_TIMEOUT)) is None:
            return {"step": "done"}
        pending["due"] = held["due"]
    except (RPCError, WorkflowQueryFailedError) as error:
        if was_stopped and names.MOVING not in error.message:
            return {"step": "stranded", "why": "it was stopped, and does not replay with the code that is deployed"}
    if was_stopped and not how_cut_off(holder):
        return {"step": "stranded", "why": "its keeper was terminated"}
    if was_stopped and await awaits_keeper(client, holder):
        with suppress(WorkflowQueryFailedError):  # Another keeper has the id, and has been asked to give it up.
            await start_keeper_for(client, holder)
    return pending
