"""Carries a run on in a new workflow, after Temporal has terminated or lost its own."""

from typing import Self

from takeback.contract.json_type import Json
from takeback.contract.model import orders
from takeback.contract.model.base import Model
from takeback.contract.model.orders import Order
from takeback.contract.model.state import RunState
from takeback.contract.rules import outbox
from takeback.contract.rules.agent import relaunch

NOTICE = "This run's workflow was terminated or lost in Temporal, and has been started again from its last state."
_ORDERS: dict[str, type[Order]] = {
    "Hold": orders.Hold,
    "Revert": orders.Revert,
    "RevertSeveral": orders.RevertSeveral,
    "Search": orders.SearchArchive,
    "Load": orders.LoadSegment,
    "Sift": orders.RunPrecheck,
    "Rest": orders.EndStage,
    "Retry": orders.RetryStep,
    "Resume": orders.Resume,
    "Stop": orders.Stop,
    "Mark": orders.SetCheckpoint,
}
"""By the name that a saved run has for each. These names are stored, so none may change."""
_STORED_NAMES = {kind: name for name, kind in _ORDERS.items()}


class SavedRun(Model):
    """A run's state, with the order that its host had not answered.

    That order is given again. Each is safe to repeat, as it has to be for an activity whose worker dies.
    """

    state: RunState
    order_type: str | None = None
    order_fields: Json | None = None

    @classmethod
    def of(cls, state: RunState, order: Order | None) -> Self:
        if state.closed:  # What people wrote to its agent is never sent now, and may be confidential.
            agent_state = state.care.model_copy(update={"messages": [], "notes": []})
            return cls(state=state.model_copy(update={"care": agent_state}))
        if order is None:
            return cls(state=state)
        return cls(state=state, order_type=_STORED_NAMES[type(order)], order_fields=order.wire())

    @property
    def order(self) -> Order | None:
        return _ORDERS[self.order_type].model_validate(self.order_fields) if self.order_type else None


def revive(run: RunState, at: str) -> None:
    """Prepare a saved state to go on. Whatever has revived it may be a person who is about to undo."""
    if run.closed:
        return
    run.version += 1
    run.was_revived = True
    run.notice(NOTICE)
    relaunch.suspend(run)
    outbox.postpone(run, at)
