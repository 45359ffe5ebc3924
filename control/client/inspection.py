"""What screens show of a run beyond its status: the overview, and who asked for what."""

from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.model.base import Event
from takeback.contract.model.request_log import requests_in
from takeback.contract.model.state import RunState
from takeback.contract.run import Run
from takeback.contract.views.overview import overview_of
from takeback.control.client.local import LocalOperator
from takeback.control.client.operator import Operator


async def overview(operator: Operator, run_id: str, before: int | None = None) -> tuple[Json, Json]:
    """A run's status and its overview, from one query."""
    asked = {"overview": True, "before": before}
    while True:
        status = (await operator._call(run_id, lambda: operator._find(run_id, asked))).status
        if "rollback" in (more := status.pop("overview", {})):
            return status, more
        # The worker is of an earlier release, or only observes the run.
        state = RunState.model_validate(await operator._state(run_id))
        if state.version == status["version"]:
            return status, overview_of(Run(state), asked)


async def all_requests(operator: LocalOperator, run_id: str) -> list[Json]:
    """Every request that was made of a run, oldest first. A long run's older ones are known only to its own store."""
    try:
        events = await operator.all_events(run_id, 0, None)
    except TakebackError as error:
        if error.code != "not_local":
            raise
        events = await operator.events(run_id)
    return requests_in([Event.model_validate(event) for event in events])
