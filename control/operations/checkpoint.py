"""Asking a run's workflow to set a checkpoint."""

from typing import TYPE_CHECKING

from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.control.operations.session import Session
from takeback.store.runs.stored_run import newest_called
from takeback.store.secrets.run_secrets import note_own_variables

if TYPE_CHECKING:
    from takeback.control.client.local import LocalOperator


async def request_checkpoint(session: Session, run_id: str, fields: dict[str, object]) -> str:
    """Set a checkpoint, wait for it, and return its id."""
    async with session.open_run(run_id) as (operator, _):
        reply = await send_checkpoint(session, operator, run_id, fields)
        outcome = (await operator.outcome(run_id, reply["eventId"]))["payload"]
    if "problem" in outcome:
        raise TakebackError("checkpoint_failed", f"The checkpoint could not be set. {outcome['problem']}")
    return str(outcome["checkpointId"])


async def send_checkpoint(session: Session, operator: "LocalOperator", run_id: str, fields: Json) -> Json:
    if (run := newest_called(session.home, run_id)) and run.folder.exists():
        note_own_variables(run)
    return await operator.request(run_id, "checkpoint", fields)
