"""Reads from a history when a request was signalled, which workflow code is not told."""

from datetime import UTC, datetime

from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client

from takeback.activities.finished_runs import CALL_TIMEOUT
from takeback.contract import names

_LONG_AGO = datetime.fromtimestamp(0, UTC)


async def events_up_to(client: Client, workflow_id: str, run_id: str | None, number: int) -> list[HistoryEvent]:
    """A history as far as the request that has this number, from 1, among those that were signalled to it."""
    events = []
    handle = client.get_workflow_handle(workflow_id, run_id=run_id)
    async for event in handle.fetch_history_events(rpc_timeout=CALL_TIMEOUT):
        events.append(event)
        number -= event.workflow_execution_signaled_event_attributes.signal_name in names.COMMAND_BY_HANDLER
        if number == 0:
            return events
    raise LookupError("The signal is not in the workflow's history yet.")


async def sent_at(client: Client, workflow_id: str, run_id: str | None, number: int) -> list[datetime]:
    """When Temporal accepted that request from its sender at the earliest, and when the last task before it ended."""
    *earlier, signal = await events_up_to(client, workflow_id, run_id, number)
    sent = signal.event_time.ToDatetime(UTC)
    sender = signal.workflow_execution_signaled_event_attributes.external_workflow_execution
    if sender.workflow_id == names.keeper_id(workflow_id):
        keeper = client.get_workflow_handle(sender.workflow_id, run_id=sender.run_id)
        sent = (await keeper.describe(rpc_timeout=CALL_TIMEOUT)).start_time
    elif sender.workflow_id.startswith(names.KEEPER_PREFIX):  # It may have got it from yet another keeper.
        sent = _LONG_AGO
    ends = (e.event_time.ToDatetime(UTC) for e in earlier if e.HasField("workflow_task_completed_event_attributes"))
    return [sent, max((end for end in ends if end <= sent), default=_LONG_AGO)]
