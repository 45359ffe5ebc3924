"""Ties an approve or a reject signal that names no action to the step of which its sender can have known.

The order of a history does not tell that. A signal that comes during a workflow task is recorded after all that the
task has done, and one that a keeper passes on arrives later still.
"""

from collections.abc import Mapping
from datetime import datetime

from temporalio.exceptions import FailureError

from takeback.contract import names
from takeback.contract.model.state import ParsedRequest, RunState
from takeback.contract.rules import approvals
from takeback.workflows.sdk.local_activities import run_plugin_activity


async def tie_to_step(state: RunState, parsed: ParsedRequest, number: int, notified: Mapping[str, str]) -> None:
    """`number` says which of the requests that were signalled to this history it is. See `Host` for `notified`."""
    request = parsed.request
    is_unnamed = parsed.command in names.DECISIONS and request.action is None and request.if_waiting is None
    if not is_unnamed or len(state.awaiting_approval) != 1:  # With any other number, it is refused as it is.
        return
    request.if_waiting = []
    try:
        sent, last_task_end = map(datetime.fromisoformat, await run_plugin_activity(names.SENT_AT_ACTIVITY, number))
    except FailureError:
        return
    for step in approvals.waiting(state):
        # Workflow time lags within a task, so a wait counts from its task's end, or from a notification before that.
        asked, told = datetime.fromisoformat(step["askedAt"]), notified.get(step["askedAt"])
        if asked < last_task_end or (told and max(asked, datetime.fromisoformat(told)) < sent):
            request.if_waiting.append(step["id"])
