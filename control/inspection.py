"""A run's status and its overview, from one query."""

from takeback.contract.models import Json
from takeback.contract.overview import overview_of
from takeback.contract.run import Run
from takeback.contract.state import RunState
from takeback.control.operator import Operator


async def overview(operator: Operator, run_id: str, before: int | None = None) -> tuple[Json, Json]:
    asked = {"overview": True, "before": before}
    while True:
        status = (await operator._call(run_id, lambda: operator._find(run_id, asked))).status
        if "overview" in status:
            return status, status.pop("overview")
        # The worker is of an earlier release, or only observes the run.
        state = RunState.model_validate(await operator._state(run_id))
        if state.version == status["version"]:
            return status, overview_of(Run(state), asked)
