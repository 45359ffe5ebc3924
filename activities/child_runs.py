"""Lets a parent check on, and roll back, a child workflow that is a run of its own."""

import asyncio
from contextlib import suppress

from temporalio.client import Client, WorkflowExecutionStatus, WorkflowQueryFailedError
from temporalio.service import RPCError, RPCStatusCode

from takeback.activities.finished_runs import describe, history_after, is_open
from takeback.activities.workflow_lookup import CALL_TIMEOUT, FoundRun, find, handle_for_requests, looked_up_update_id
from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.text import some

_ATTEMPTS = 40


async def ask(client: Client, question: Json) -> Json | None:
    """Check that the child has no step in flight or, given a `rollback`, roll it back.

    Returns the problem, if any, in a dictionary. None means that it is too early to say.
    """
    for attempt in range(_ATTEMPTS):
        try:
            if answer := await _ask_once(client, question):
                return answer
        except WorkflowQueryFailedError as error:
            if names.MOVING not in error.message:
                id = question["workflowId"]
                return {"problem": f"{id} does not answer as a run. Does its worker have RecoveryPlugin?"}
        await asyncio.sleep(0.02 * attempt)
    return None


async def _ask_once(client: Client, question: Json) -> Json | None:
    if not (question.get("repeats") and question.get("rollback") and question["runId"]):
        return await _ask_run(client, question, await _find_child(client, question))
    attempts = await _attempts_of(client, question["workflowId"], question["runId"])
    answers = []
    for run_id in reversed(attempts):
        answer = await _ask_run(
            client, question, await _find_with_key(client, question, question["workflowId"], run_id)
        )
        if answer is None:
            return None
        answers.append(answer)
    if attempts != await _attempts_of(client, question["workflowId"], question["runId"]):
        return None  # Another has begun meanwhile.
    problems = dict.fromkeys(answer["problem"] for answer in answers if answer["problem"])
    return {"problem": some(problems, 3, " ") or None, "owed": any(answer.get("owed") for answer in answers)}


async def _attempts_of(client: Client, id: str, first_run_id: str) -> list[str]:
    """List the first execution of each attempt or cron firing, oldest first. Each of them is a run of its own."""
    attempts = [run_id := first_run_id]
    while (execution := await describe(client, id, run_id)) and not is_open(execution):
        if not (run_id := await history_after(client, execution)):
            break
        if execution.status != WorkflowExecutionStatus.CONTINUED_AS_NEW:
            attempts.append(run_id)
    return attempts


async def _ask_run(client: Client, question: Json, found: FoundRun | None) -> Json | None:
    id = question["workflowId"]
    if found is None:
        return {"problem": f"Run {id} is unprotected, or its history is gone."}
    status = found.status
    request = question.get("rollback")
    if request is None:
        return None if status["inFlight"] else {"problem": None}
    if not (status["workflowEnded"] or status["closed"]):
        with suppress(RPCError):  # It may have ended just now.
            await found.handle.cancel(
                rpc_timeout=CALL_TIMEOUT
            )  # It then compensates itself, or under `raise` only ends.
        return None
    if status["pending"]:
        return None
    if status["anythingInEffect"] and not status["closed"]:
        handle = await handle_for_requests(client, found)
        fields = {**request, "to": names.START_CHECKPOINT, "reason": "Its parent is being rolled back."}
        reply = await handle.execute_update(
            names.handler("rollback"), fields, id=looked_up_update_id(), rpc_timeout=CALL_TIMEOUT
        )
        status = await handle.query(names.STATUS_QUERY, rpc_timeout=CALL_TIMEOUT)
        if status["pending"] or reply["code"] == names.MOVING:
            return None
        if reply["code"] not in ("ok", "nothing_to_do"):
            return {"problem": f"Run {id} refused the rollback: {reply['reason']}"}
    return {"problem": _left_in(id, status), "owed": bool(status.get("owed"))}


async def _find_child(client: Client, question: Json) -> FoundRun | None:
    """Find the workflow that answers for the child.

    Its id may have been used again since, so each candidate is checked against the step's key.
    """
    id, key = question["workflowId"], question["key"]
    newest = await describe(client, id)
    # To look at another run of that id would start its keeper.
    is_reused = newest and question["runId"] and newest.raw_info.first_run_id != question["runId"]
    for workflow_id, run_id in (
        (id, question["runId"] if is_reused else None),
        (names.keeper_id(id, key), None),
    ):
        if found := await _find_with_key(client, question, workflow_id, run_id):
            return found
    keeper = await describe(client, names.keeper_id(id))  # Its id alone would mean the newest run.
    return await _find_with_key(client, question, keeper.id, keeper.run_id) if keeper else None


async def _find_with_key(client: Client, question: Json, workflow_id: str, run_id: str | None) -> FoundRun | None:
    try:
        found = await find(client, workflow_id, run_id)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None
    return found if found.status.get("parentKey") == question["key"] else None


def _left_in(id: str, status: Json) -> str | None:
    if not status["anythingInEffect"]:
        return None
    if status["closed"]:
        return f"Run {id} is closed, so its work is kept."
    stuck = (f"{item['actionId']} ({item['problem']})" for item in status["stuckSinceCheckpoint"])
    return f"Still in effect in run {id}: {some(stuck) or 'see its status'}"
