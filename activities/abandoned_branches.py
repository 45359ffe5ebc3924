"""Finds the branch that a reset has abandoned, stops what is left of it, and claims its journal."""

import json
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from temporalio import activity
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client, WorkflowExecutionDescription, WorkflowQueryFailedError
from temporalio.service import RPCError, RPCStatusCode

from takeback.activities import branch_commands, finished_runs
from takeback.activities.branch_commands import is_reset
from takeback.activities.finished_runs import CALL_TIMEOUT, describe, ending_of, is_open
from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.plugin.abandoned_branch import AbandonedBranch, BranchCommand
from takeback.contract.plugin.carryover import INLINE_SIZE, CarryoverPayload, ChunkRef
from takeback.contract.plugin.declared_steps import DeclaredSteps

_ENDED = "was reset"
_TERMINATED = "Its workflow was reset, and has taken the run back."
_PATIENCE = timedelta(minutes=5)
_PATIENCE_IF_REFUSED = timedelta(seconds=15)


async def read(client: Client, declared_steps: DeclaredSteps, question: Json) -> Json:
    """The `AbandonedBranch` of the first reset after the event `after`, in the calling workflow's history."""
    info = activity.info()
    own = await describe(client, info.workflow_id or "", info.workflow_run_id)
    assert own
    events = await _events(client, own)
    resets = [event for event in events if event.event_id > question["after"] and is_reset(event)]
    branch = AbandonedBranch(repeated=_repeated(events, resets, question["allQueued"]))
    base, fork = await _base_of(client, own, resets[0]), resets[0].event_id
    if base is None:
        branch.commands = [BranchCommand(kind="other", name="steps whose history has expired")]
        return branch.wire()
    if (executions := await _claim_branch(client, base, own)) is None:
        branch.commands = [BranchCommand(kind="other", name="a later workflow")]
        return branch.wire()
    holders, reports = [], []
    for execution in executions:
        events = await _events(client, execution)
        is_copy = execution.run_id != base.run_id and _was_made_by_reset(execution, events)
        own_reset = next((event.event_id for event in reversed(events) if is_copy and is_reset(event)), 0)
        since = fork if execution.run_id == base.run_id else own_reset
        commands, started = await branch_commands.read(client, declared_steps, execution, events, since)
        branch.commands += commands
        branch.started += started
        reports += await branch_commands.reports(client, execution, events)
        # What an earlier reset has made knows less than the branch before it, unless it has gone on by itself.
        # With no finished task, a copy has not noticed its reset, and any other workflow answers no query.
        if _has_finished_a_task(events[own_reset:]) and (commands or not is_copy):
            holders.append(execution)
    if branch.commands or question["needsJournal"]:
        branch.journal = await _newest_journal(client, holders, resets[-1].event_time.ToDatetime(UTC))
        if branch.journal is None and _is_keeper(own):  # Its code is never gone, so a later attempt will do.
            raise WorkflowQueryFailedError("The keeper that was reset does not answer.")
    if branch.journal or len(branch.model_dump_json()) > INLINE_SIZE:
        for command in branch.commands:
            command.args = command.result = None
    if branch.journal:
        branch.reports = _of_steps_cut_off(reports, branch.commands)
    return branch.wire()


def _of_steps_cut_off(reports: list[tuple[str, Json]], commands: list[BranchCommand]) -> list[tuple[str, Json]]:
    """Each once, since a reset copies them, and for as many of the newest steps as fit in a payload."""
    has_ended = {command.step_id: command.has_ended for command in commands if command.kind == "step"}
    by_step: dict[object, dict[str, tuple[str, Json]]] = defaultdict(dict)
    for report in reports:
        if not has_ended.get(step := report[1].get("id")):
            by_step[step].setdefault(json.dumps(report, sort_keys=True), report)
    kept: list[tuple[str, Json]] = []
    room = INLINE_SIZE
    for of_step in reversed(by_step.values()):
        if (size := sum(map(len, of_step))) <= room:
            room -= size
            kept += of_step.values()
    return kept


def _is_keeper(execution: WorkflowExecutionDescription) -> bool:
    return execution.workflow_type == names.KEEPER_WORKFLOW


async def _events(client: Client, execution: WorkflowExecutionDescription) -> list[HistoryEvent]:
    handle = client.get_workflow_handle(execution.id, run_id=execution.run_id)
    return [event async for event in handle.fetch_history_events(rpc_timeout=CALL_TIMEOUT)]


def _has_finished_a_task(events: list[HistoryEvent]) -> bool:
    return any(event.HasField("workflow_task_completed_event_attributes") for event in events)


def _was_made_by_reset(execution: WorkflowExecutionDescription, events: list[HistoryEvent]) -> bool:
    return events[0].workflow_execution_started_event_attributes.original_execution_run_id != execution.run_id


def _repeated(events: list[HistoryEvent], resets: list[HistoryEvent], from_start: bool) -> dict[str, int]:
    """Count the signals that the branch's next task had, and those that a reset has put behind its own event."""
    ends = (each.event_id for each in events if each.HasField("workflow_task_completed_event_attributes"))
    since = 0 if from_start else max((id for id in ends if id < resets[0].event_id), default=0)
    tasks = (each.event_id for each in events if each.HasField("workflow_task_scheduled_event_attributes"))
    until = next(id for id in tasks if id > resets[-1].event_id)
    signals = (each.workflow_execution_signaled_event_attributes.signal_name for each in events[since:until])
    return Counter(filter(None, signals))


async def _base_of(
    client: Client, execution: WorkflowExecutionDescription, reset: HistoryEvent
) -> WorkflowExecutionDescription | None:
    """The oldest execution that has the history up to this reset. The one that was reset may be a reset's copy."""
    base = await describe(client, execution.id, reset.workflow_task_failed_event_attributes.base_run_id)
    if base is None:
        return None
    later = (each for each in await _events(client, base) if each.event_id >= reset.event_id and is_reset(each))
    earlier_reset = next(later, None)
    return (earlier_reset and await _base_of(client, base, earlier_reset)) or base


async def _claim_branch(
    client: Client, base: WorkflowExecutionDescription, own: WorkflowExecutionDescription
) -> list[WorkflowExecutionDescription] | None:
    """The workflows that have had the run since `base`, all closed. The last one's claim leads to `own`.

    So no keeper starts with that journal any more, and a later reset finds this execution too. None if `own`
    is a keeper whose run has since gone back to the user's workflow.
    """
    branch = [base]
    while True:
        last = branch[-1]
        name = await finished_runs.next_in_branch(client, last)
        if name and name[1] == own.run_id:
            return branch
        if name and (following := await describe(client, *name)):
            if _is_keeper(own) and not _is_keeper(following):
                return None
            branch.append(following)
            continue
        if name or not is_open(await describe(client, own.id, own.run_id)):
            return branch  # A claim has outlived its holder, or this execution has itself been reset meanwhile.
        if is_open(last):
            with suppress(RPCError):  # It may just have closed.
                handle = client.get_workflow_handle(last.id, run_id=last.run_id)
                await handle.terminate(reason=_TERMINATED, rpc_timeout=CALL_TIMEOUT)
            branch[-1] = await describe(client, last.id, last.run_id) or last
        else:
            await finished_runs.write_claim(client, last, own.id, own.run_id)


async def _newest_journal(
    client: Client, holders: list[WorkflowExecutionDescription], reset_at: datetime
) -> CarryoverPayload | None:
    """None if it takes a replay to get it, and that fails: the code that the branch ran may be gone."""
    for execution in reversed(holders):
        if "undoUntil" in await ending_of(execution):
            return CarryoverPayload.model_validate(await finished_runs.recorded_journal(client, execution))
        try:
            await _try_replay(client, execution, reset_at)
            return CarryoverPayload(pieces=[ChunkRef(workflow_id=execution.id, run_id=execution.run_id, ended=_ENDED)])
        except WorkflowQueryFailedError as error:
            if names.MOVING not in error.message:  # Else it had not read the journal yet, which the one before has.
                activity.logger.warning("The branch that a reset has abandoned does not replay: %s", error.message)
                return None
    return None


async def _try_replay(client: Client, execution: WorkflowExecutionDescription, reset_at: datetime) -> None:
    handle = client.get_workflow_handle(execution.id, run_id=execution.run_id)
    try:
        await handle.query(names.CARRYOVER_QUERY, {"index": 0}, rpc_timeout=CALL_TIMEOUT)
    except RPCError as error:
        if may_still_answer(error, datetime.now(UTC) - reset_at):
            raise  # The branch is read again.
        raise WorkflowQueryFailedError(f"No worker answers for it: {error.message}") from None


def may_still_answer(error: RPCError, waited: timedelta) -> bool:
    """Whether to ask again. Giving up loses the journal for good, so it takes more than a restart of the workers."""
    if error.status == RPCStatusCode.FAILED_PRECONDITION:  # Its last task kept failing, or its workers have gone.
        return waited < _PATIENCE_IF_REFUSED
    return error.status == RPCStatusCode.UNAVAILABLE or waited < _PATIENCE
