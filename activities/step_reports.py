"""Sends a step's report to the execution that has its run now."""

from temporalio import activity
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from takeback.activities.finished_runs import CALL_TIMEOUT, describe, next_in_branch
from takeback.contract import names
from takeback.contract.json_type import Json


async def signal_run(client: Client, info: activity.Info, name: str, fields: Json) -> None:
    """Raises an `RPCError` if no open execution has the run, so that the step does not act on an unheard report.

    The workflow's id alone will not do. It may name a newer run, or a reset's execution that has not claimed this one,
    whose signals the next reset would lose.
    """
    workflow_id, run_id = info.workflow_id or "", info.workflow_run_id
    while True:
        try:
            handle = client.get_workflow_handle(workflow_id, run_id=run_id)
            return await handle.signal(name, fields, rpc_timeout=CALL_TIMEOUT)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND or run_id is None:
                raise
            closed = await describe(client, workflow_id, run_id)
            if following := closed and await next_in_branch(client, closed):
                workflow_id, run_id = following
            elif "run" not in fields:  # Release 0.3 began it, and its histories do not name their keeper.
                workflow_id, run_id = names.keeper_id(info.workflow_id or ""), None
            else:
                reason = f"Run {info.workflow_id} cannot be told of this step: its workflow has ended, or was reset."
                raise RPCError(reason, error.status, error.raw_grpc_status) from None
