"""Reads from a history, with no replay, the commands that may have changed the world."""

import base64
import json
from collections.abc import Iterator, Sequence

from temporalio.api.common.v1 import Payload
from temporalio.api.enums.v1 import WorkflowTaskFailedCause
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client, WorkflowExecution
from temporalio.common import RawValue
from temporalio.converter import ActivitySerializationContext, DataConverter, WorkflowSerializationContext

from takeback.activities.finished_runs import local_activity_in
from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.plugin.abandoned_branch import BranchCommand
from takeback.contract.plugin.declared_steps import DeclaredSteps
from takeback.contract.plugin.step_log import Stored

_ENDS = ("completed", "failed", "timed_out", "canceled")
_REPORTS = (names.EFFECTS_SIGNAL, names.SAVED_SIGNAL, names.ENDED_LATE_SIGNAL)


def is_reset(event: HistoryEvent) -> bool:
    cause = event.workflow_task_failed_event_attributes.cause
    return cause == WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_RESET_WORKFLOW


async def read(
    client: Client, declared_steps: DeclaredSteps, execution: WorkflowExecution, events: list[HistoryEvent], since: int
) -> tuple[list[BranchCommand], int]:
    """The commands from the event `since` on, with the activities in flight there, and how many things were started."""
    ends = dict(_activity_ends(events))
    commands: list[BranchCommand | None] = []
    for event in events:
        end = ends.get(event.event_id)
        if event.HasField("activity_task_scheduled_event_attributes"):
            if end is None or end.event_id >= since:
                commands.append(await _activity(client, execution, event, end))
        elif event.event_id < since:
            continue
        elif (signal := event.workflow_execution_signaled_event_attributes).signal_name == names.EFFECTS_SIGNAL:
            fields = await _fields(client, execution, event)
            commands.append(BranchCommand(kind="report", name=signal.signal_name, step_id=fields.get("id")))
        elif command := names.COMMAND_BY_HANDLER.get(signal.signal_name or _update_name(event)):
            commands.append(BranchCommand(kind="request", name=command.replace("_", "-")))
        elif (found := _other(event, declared_steps)) is not None:
            commands.append(BranchCommand(kind="other", name=found, has_ended=True) if found else None)
    return [command for command in commands if command], len(commands)


async def reports(client: Client, execution: WorkflowExecution, events: list[HistoryEvent]) -> list[tuple[str, Json]]:
    """What steps have signalled to this history about their effects."""
    named = ((event.workflow_execution_signaled_event_attributes.signal_name, event) for event in events)
    return [(name, await _fields(client, execution, event)) for name, event in named if name in _REPORTS]


async def _fields(client: Client, execution: WorkflowExecution, signal: HistoryEvent) -> Json:
    context = WorkflowSerializationContext(namespace=client.namespace, workflow_id=execution.id)
    payloads = signal.workflow_execution_signaled_event_attributes.input.payloads
    values = await client.data_converter.with_context(context).decode(payloads)
    return values[0] if values and isinstance(values[0], dict) else {}


def _update_name(event: HistoryEvent) -> str:
    return event.workflow_execution_update_accepted_event_attributes.accepted_request.input.name


def _activity_ends(events: list[HistoryEvent]) -> Iterator[tuple[int, HistoryEvent]]:
    for event in events:
        for attributes in (f"activity_task_{how}_event_attributes" for how in _ENDS):
            if event.HasField(attributes):  # type: ignore[arg-type]
                yield getattr(event, attributes).scheduled_event_id, event


async def _activity(
    client: Client, execution: WorkflowExecution, event: HistoryEvent, end: HistoryEvent | None
) -> BranchCommand | None:
    scheduled = event.activity_task_scheduled_event_attributes
    name, headers = scheduled.activity_type.name, scheduled.header.fields
    step = json.loads(headers[names.STEP_HEADER].data) if names.STEP_HEADER in headers else {}
    was_refused = end and end.activity_task_failed_event_attributes.failure.application_failure_info.type == names.RESET
    if name in names.BOOKKEEPING_ACTIVITIES or step.get("reads") or was_refused:
        return None
    completed = end is not None and end.HasField("activity_task_completed_event_attributes")
    results = end.activity_task_completed_event_attributes.result.payloads if end else ()
    converter = _converter_of(client, execution, event)
    if name == names.STEP_EFFECTS_ACTIVITY:
        return _step_order(*await converter.decode([*scheduled.input.payloads, *results]))
    if not step:
        return BranchCommand(kind="effects" if name.startswith("takeback.") else "other", name=name)
    command = BranchCommand(
        kind="compensation" if "undoes" in step else "step",
        name=name,
        step_id=step["id"],
        key=step["key"],
        has_ended=completed or (end is not None and end.HasField("activity_task_failed_event_attributes")),
        completed=completed,
        task_queue=scheduled.task_queue.name,
        timeout=scheduled.start_to_close_timeout.ToSeconds(),
    )
    command.args = await _stored(converter, scheduled.input.payloads)
    if completed:
        command.result = next(iter(await _stored(converter, results)), "null")
    return command


def _step_order(order: Json, answer: Json | None = None) -> BranchCommand:
    is_whole_revert = "revert" in order and order["revert"]["kind"] is None
    completed = is_whole_revert and answer is not None and not answer["problem"]
    return BranchCommand(kind="effects", name=names.STEP_EFFECTS_ACTIVITY, step_id=order.get("id"), completed=completed)


def _converter_of(client: Client, execution: WorkflowExecution, event: HistoryEvent) -> DataConverter:
    scheduled = event.activity_task_scheduled_event_attributes
    context = ActivitySerializationContext(
        namespace=client.namespace,
        workflow_id=execution.id,
        workflow_type=execution.workflow_type,
        activity_id=scheduled.activity_id,
        activity_type=scheduled.activity_type.name,
        activity_task_queue=scheduled.task_queue.name,
        is_local=False,
    )
    return client.data_converter.with_context(context)


async def _stored(converter: DataConverter, payloads: Sequence[Payload]) -> list[Stored]:
    values: list[RawValue] = await converter.decode(payloads, [RawValue] * len(payloads))
    return [
        "null"
        if value.payload.metadata.get("encoding") == b"binary/null"
        else "!" + base64.b64encode(value.payload.SerializeToString()).decode()
        for value in values
    ]


def _other(event: HistoryEvent, declared_steps: DeclaredSteps) -> str | None:
    """The name of what else the event starts. It is empty if that changes nothing, and None if it starts nothing."""
    match event.WhichOneof("attributes"):
        case "marker_recorded_event_attributes":
            if (name := local_activity_in(event)) is None:
                return None
            only_reads = declared_steps.tool("activity", name).effect == "read_only"
            return "" if only_reads or name in names.BOOKKEEPING_ACTIVITIES else name
        case "start_child_workflow_execution_initiated_event_attributes":
            name = event.start_child_workflow_execution_initiated_event_attributes.workflow_type.name
            only_reads = declared_steps.tool("workflow", name).effect == "read_only"
            return "" if only_reads or name.startswith("takeback.") else name
        case "signal_external_workflow_execution_initiated_event_attributes":
            signal = event.signal_external_workflow_execution_initiated_event_attributes
            to_ours = signal.workflow_execution.workflow_id.startswith(names.KEEPER_PREFIX)
            return "" if to_ours or signal.signal_name.startswith("takeback.") else f"signal {signal.signal_name}"
        case "nexus_operation_scheduled_event_attributes":
            operation = event.nexus_operation_scheduled_event_attributes
            return f"{operation.service}/{operation.operation} (Nexus)"
    return None
