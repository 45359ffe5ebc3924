"""Fetches the text of a message that came in a signal, so that no launch order has to repeat it in the history."""

from temporalio import activity

from takeback.activities.workflow_lookup import CALL_TIMEOUT
from takeback.contract import names


async def fill_in(order: object) -> None:
    """Replace the preview in a launch order with the message as it was typed. No history records a query."""
    plan = order.get("plan") if isinstance(order, dict) else None
    if not plan or not plan.get("message_in_queue"):
        return
    info = activity.info()
    assert info.workflow_id
    run = activity.client().get_workflow_handle(info.workflow_id, run_id=info.workflow_run_id)
    state = await run.query(names.STATE_QUERY, rpc_timeout=CALL_TIMEOUT)
    # It has left the queue only if an earlier attempt has started the launch, and then this one starts nothing.
    for message in state["care"]["messages"]:  # "care" is the agent state's stored key.
        if message["id"] == plan["message_in_queue"]:
            plan.update(message=message["text"], message_in_queue=None)
