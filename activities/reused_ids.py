"""Sees to it that `takeback/RUN` means the newest run of that id, also while an older run's keeper has the name."""

import asyncio
from contextlib import suppress
from datetime import datetime

from temporalio.client import Client, WorkflowExecution, WorkflowExecutionDescription
from temporalio.service import RPCError

from takeback.activities.finished_runs import CALL_TIMEOUT, describe, execution_named, is_open, last_holder
from takeback.activities.misplaced_keepers import clear_if_unserved
from takeback.activities.signal_times import events_up_to
from takeback.contract import names
from takeback.contract.json_type import Json

_TRIES_FOR_THE_ID = 10


async def move_aside(client: Client, keeper_id: str, run_id: str | None = None) -> bool:
    """Ask an earlier run's keeper to give up its id, and return whether it has."""
    for tried in range(_TRIES_FOR_THE_ID):
        if not is_open(keeper := await describe(client, keeper_id, run_id)):
            return True
        assert keeper
        if not tried and await clear_if_unserved(client, keeper):
            return True
        with suppress(RPCError):
            handle = client.get_workflow_handle(keeper_id, run_id=keeper.run_id)
            await handle.signal(names.STEP_ASIDE_SIGNAL, rpc_timeout=CALL_TIMEOUT)
        await asyncio.sleep(0.05 * (tried + 1))
    return False


async def newer_run(client: Client, keeper: WorkflowExecution) -> WorkflowExecutionDescription | None:
    """The execution that a keeper's id stands for, if that is of a later run than the keeper's own."""
    origin = await keeper.memo_value(names.ORIGIN_MEMO, None)
    named = await execution_named(client, keeper.id) if origin else None
    if named is None or named.run_id == origin or names.keeper_id(named.id) != keeper.id:
        return None
    own = await describe(client, named.id, origin)
    if own and own.start_time >= named.start_time:
        return None  # Its own attempt is only just ending, so the id still stands for the one before.
    return None if (await last_holder(client, named)).id == keeper.id else named


async def pass_on(client: Client, keeper_id: str, keeper_run: str | None, request: Json) -> bool:
    """Return whether a keeper's request is meant for a newer run. If so, a signal has been sent on to that run.

    `request` has the `name` and `payload`, and for a signal its `number` among the requests signalled to this history.
    """
    keeper = await describe(client, keeper_id, keeper_run)
    if keeper is None or (newer := await newer_run(client, keeper)) is None:
        return False
    if request["number"] is None:
        return True
    *_, signalled = await events_up_to(client, keeper.id, keeper.run_id, request["number"])
    sender = signalled.workflow_execution_signaled_event_attributes.external_workflow_execution.workflow_id
    if sender == newer.id or sender.startswith(names.KEEPER_PREFIX):
        return False  # It was forwarded by a workflow that knew which run it is for.
    since = await _named_since(client, newer, keeper)
    if signalled.event_time.ToDatetime(since.tzinfo) < since:
        return False  # It has waited for a worker since before there was a newer run.
    payload = {} if request["payload"] is None else request["payload"]
    if isinstance(payload, dict):  # With an id, another attempt of this activity cannot make it happen twice.
        payload = {"requestId": f"{keeper.run_id}-{request['number']}", **payload}
    await client.start_workflow(
        names.KEEPER_WORKFLOW,
        id=names.name_of_execution(newer.id, newer.run_id),
        task_queue=newer.task_queue,
        start_signal=request["name"],
        start_signal_args=[payload],
        rpc_timeout=CALL_TIMEOUT,
    )
    return True


async def _named_since(client: Client, newer: WorkflowExecution, keeper: WorkflowExecution) -> datetime:
    """From when the keeper's id has meant the newer run: its start, or the end of a later attempt or cron firing."""
    own = await describe(client, newer.id, await keeper.memo_value(names.ORIGIN_MEMO))
    if own and own.raw_info.first_run_id == newer.raw_info.first_run_id:
        return newer.close_time or newer.start_time
    return (await describe(client, newer.id, newer.raw_info.first_run_id) or newer).start_time
