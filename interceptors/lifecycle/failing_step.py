"""Carries out a hand-back that lets a step fail after a revert, so that what was undone does not come back to stay."""

from collections.abc import Callable

from takeback.contract.model.requests import Request
from takeback.contract.model.state import ParsedRequest, RevertScope
from takeback.contract.plugin.step_log import MAIN, StepLog
from takeback.interceptors.lifecycle.host import LiveHost
from takeback.workflows.sdk.payloads import deserialize_error
from takeback.workflows.sdk.waiting import yield_to_others

_TURNS = 10
"""Turns of the event loop in which an error can pass through the code's tasks and `gather`s."""


async def raise_in_place(host: LiveHost, outcome: Callable[[], BaseException | None]) -> BaseException | None:
    """Give the error to the code as it stands, and return the error with which that ends the workflow, if it does.

    The gate is closed, so the code can start no step. If it tries to, or goes on in any other way, it handles the error
    and needs the undone steps. It then starts again, and gets the error once more.
    """
    record = host.step_log.records.get(host.step_log.failing_step or "")
    step = next((step for step in host.steps if step.entered and step.record is record), None)
    if not (record and record.error and record.owner == MAIN and step) or step.delivery.done():
        return None
    step.delivery.set_exception(deserialize_error(record.error))
    for _ in range(_TURNS):
        await yield_to_others()
    if error := outcome():
        record.held, record.verdict = False, None
    return error


async def take_back_again(host: LiveHost) -> None:
    """Roll back what the code has done only on its way to that error, now that the workflow has failed."""
    journal = host.state.journal
    actions = (journal.find(id) for id in _since_hand_back(host.step_log))
    if ids := [action.id for action in actions if action and action.in_effect and action.reversible]:
        request = Request(
            reason="These steps ran after a revert, only to reach the step that was handed back as failed."
        )
        scope = RevertScope(checkpoint_id=journal.base, action_ids=ids)
        while True:
            await host.recovery.wait(lambda: host.nothing_pending and host.state.state != "taken-over")
            parsed = ParsedRequest(command="rollback", request=request, actor="system", scope=scope)
            if (await host.recovery.submit(parsed)).code not in ("in_progress", "taken_over"):
                break
        await host.recovery.wait(lambda: host.nothing_pending)


def _since_hand_back(step_log: StepLog) -> list[str]:
    """The steps since that hand-back. None count once the code has got over the error, and on to a checkpoint."""
    failing = step_log.failing_step
    if failing is None or failing not in step_log.records:
        return []
    has_raised = False
    for entry in step_log.trace:
        if has_raised and entry.kind in ("checkpoint", "leg"):
            return []
        has_raised = has_raised or (entry.kind == "answer" and entry.ref == failing)
    return [f"a{number}" for number in range(step_log.steps_at_hand_back + 1, step_log.steps + 1)]
