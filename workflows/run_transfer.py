"""Transfers a plugin's run: across continue-as-new, to its keeper, or to its closing history for a later keeper."""

import math
from contextlib import suppress
from datetime import datetime

from temporalio import workflow
from temporalio.exceptions import FailureError, WorkflowAlreadyStartedError

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.plugin.carryover import CHUNK_SIZE, INLINE_SIZE, Carryover, CarryoverPayload, ChunkRef, chunks_of
from takeback.contract.plugin.finishing import deadline_without_keeper
from takeback.workflows.hosts.steps import StepHost
from takeback.workflows.sdk.local_activities import UNTIL_DONE, are_local, poll_plugin_activity, run_plugin_activity
from takeback.workflows.sdk.payloads import raw
from takeback.workflows.sdk.waiting import end_workflow_task, until

_TRIES_FOR_THE_ID = 8
_CHUNKS_PER_TASK = 4
_ABANDON = workflow.ParentClosePolicy.ABANDON


async def pack(host: StepHost) -> CarryoverPayload:
    """Stop serving the run, and pack its state for the next history.

    What is too large for one payload is split into chunks. Each is held by a small workflow that returns it.
    """
    host.inbox.transferring = True
    host.recovery.stop()
    await host.owed.pause()
    await host.step_archive.start()
    packed = host.carryover.pack()
    payload = CarryoverPayload(packed=packed if len(packed) <= INLINE_SIZE else "")
    # Histories contain these ids, in which "shelf" means a workflow that holds a chunk.
    prefix = f"{names.keeper_id(host.state.setup.run_id)}/shelf-{workflow.info().original_execution_run_id}"
    for index, text in enumerate(() if payload.packed else chunks_of(packed)):
        id = f"{prefix}-{host.state.version}-{index}"
        await workflow.start_child_workflow(names.ARCHIVE_WORKFLOW, text, id=id, parent_close_policy=_ABANDON)
        payload.pieces.append(ChunkRef(workflow_id=id))
    await until(lambda: not host.inbox.callers)
    return payload


async def unpack(payload: CarryoverPayload) -> Carryover:
    """Rebuild the state that `pack` wrote, fetching its chunks."""
    texts = [payload.packed]
    chunks = list(payload.pieces)
    for chunk in chunks:
        try:
            texts.append(await poll_plugin_activity(names.FETCH_ACTIVITY, chunk.wire(), math.inf, UNTIL_DONE))
        except FailureError as error:
            # This fails only the workflow task, which Temporal tries again. The run is not lost.
            raise RuntimeError(f"The run's journal cannot be read from {chunk.workflow_id}.") from error
        if chunk.ended and len(texts[-1]) == CHUNK_SIZE:
            chunks.append(chunk.model_copy(update={"index": chunk.index + 1}))
        if len(texts) % _CHUNKS_PER_TASK == 0:
            await end_workflow_task()  # They would not all fit in one workflow task.
    return Carryover.unpack("".join(texts))


async def record_journal(host: StepHost, payload: CarryoverPayload, deadline: datetime, origin: Json) -> bool:
    """Leave the run in this history, from which its first request starts a keeper. False if it needs one now.

    `origin` is the user's workflow, as `as_origin` gives it. Lookups begin there, so it must be retained too.
    """
    info = workflow.info()
    order = {
        "journal": payload.wire(),
        "seconds": deadline.timestamp() - origin["endedAt"],
        "freeId": None if info.workflow_type == names.KEEPER_WORKFLOW else names.keeper_id(info.workflow_id),
    }
    try:
        is_recorded = await run_plugin_activity(names.RECORD_ACTIVITY, order, attempts=1)
    except FailureError:
        return False
    await until(lambda: not host.inbox.callers)
    if not is_recorded or host.inbox.requests or host.inbox.reports:
        return False
    ending = {"undoUntil": deadline.isoformat(), "origin": [origin["workflowId"], origin["runId"]]}
    await _write_ending(host, ending)
    return True


def as_origin() -> Json:
    info = workflow.info()
    return {"workflowId": info.workflow_id, "runId": info.run_id, "endedAt": workflow.time()}


async def _name_keeper(host: StepHost, id: str, run_id: str) -> None:
    await _write_ending(host, {"keeper": [id, run_id]}, {names.KEEPER_MEMO: id, names.KEEPER_RUN_MEMO: run_id})


async def _write_ending(host: StepHost, ending: Json, more: Json | None = None) -> None:
    """Say in the memo where the run has gone. After a reset it goes to the next history, so this waits for ever."""
    await until(lambda: not host.inbox.suspended)
    host.visibility.upsert({**(more or {}), names.END_MEMO: {"runId": workflow.info().run_id, **ending}})


async def hand_to_keeper(host: StepHost, aside: bool = False, at_once: bool = False, may_wait: bool = False) -> None:
    """Start the run's keeper, and forward the signals that are still queued.

    With `may_wait`, a run with nothing pending only records its journal, and its first request starts the keeper.
    With `aside`, the keeper gets an id of its own, because a newer run needs the usual one. With `at_once`, it is
    started within this workflow task if that is possible.
    """
    setup, info = host.state.setup, workflow.info()
    payload = await pack(host)
    start: Json = {"luggage": payload.wire(), "channels": list(host.channels)}  # "luggage" is its stored key.
    if may_wait and not host.step_log.rules.began_before_0_4:
        if (deadline := deadline_without_keeper(host.carryover)) is None:
            start["endsAfterPending"] = as_origin()
        elif await record_journal(host, payload, deadline, as_origin()):
            return
    fits_in_this_task = at_once and payload.packed and are_local()
    if fits_in_this_task and await _start_within_task(host, start):
        return
    memo = {names.LABEL_MEMO: setup.label, names.ORIGIN_MEMO: info.run_id}
    ids = [] if aside else [names.keeper_id(setup.run_id)] * _TRIES_FOR_THE_ID
    ids += [names.keeper_id(setup.run_id, setup.parent_key or setup.key), names.keeper_id(setup.run_id, setup.key)]
    for tried, id in enumerate(ids):
        try:
            keeper = await workflow.start_child_workflow(
                names.KEEPER_WORKFLOW,
                start,
                id=id,
                parent_close_policy=_ABANDON,
                memo={**memo, names.RUN_MEMO: setup.run_id} if id == names.keeper_id(setup.run_id) else memo,
                search_attributes=host.visibility.attributes(),
            )
            break
        except WorkflowAlreadyStartedError:
            if tried == len(ids) - 1:
                raise
            # An earlier run of this id has the name. A signal sent by hand must reach the newest.
            if id == names.keeper_id(setup.run_id):
                with suppress(FailureError):
                    await workflow.get_external_workflow_handle(id).signal(names.STEP_ASIDE_SIGNAL)
                await workflow.sleep(0.05 * 2**tried)
    await _name_keeper(host, keeper.id, keeper.first_execution_run_id or "")
    await _forward_signals(host, keeper.id)


async def _start_within_task(host: StepHost, start: Json) -> bool:
    """Start the keeper by a local activity, and return whether that worked.

    A child workflow takes another workflow task to start, and a local activity does not. If a signal comes meanwhile,
    Temporal discards this task and runs it again with the signal. So the keeper acts only once it finds itself named in
    the memo of the closed workflow.
    """
    info, state = workflow.info(), host.state
    request = {
        "id": names.keeper_id(state.setup.run_id),
        "taskQueue": info.task_queue,
        "start": {**start, "origin": {"workflowId": info.workflow_id, "runId": info.run_id}},
        "searchable": host.visibility.attributes() is not None,
    }
    try:
        keeper_run = await run_plugin_activity(names.KEEP_ACTIVITY, request, attempts=1)
    except FailureError:
        return False
    if keeper_run:
        await _name_keeper(host, names.keeper_id(state.setup.run_id), keeper_run)
        await _forward_signals(host, names.keeper_id(state.setup.run_id))
    return bool(keeper_run)


async def _forward_signals(host: StepHost, keeper_id: str) -> None:
    while await until(lambda: not host.inbox.callers):
        await host.inbox.drop_strays()
        if host.inbox.callers:
            continue
        if not (signals := host.inbox.take_all()):
            return
        for name, args in signals:
            with suppress(FailureError):  # The first may have closed it.
                await workflow.get_external_workflow_handle(keeper_id).signal(name, args=[raw(arg) for arg in args])
