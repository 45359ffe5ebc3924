"""Which machine has a run, where many workers serve one Temporal."""

from takeback.contract.model.base import Model, RunFailure, State
from takeback.contract.model.requests import Label


class RunLocation(Model):
    """The machine that has a run, and the task queue of its worker."""

    id: str
    """The id of the home."""
    name: Label
    queue: str
    epoch: int = 0
    """How many times the run had changed hands when it came here."""


class PlacementSetup(Model):
    """Where a run starts, and whether it can move."""

    place: RunLocation
    """Where it starts."""
    lease: float
    pool: str | None = None
    """For a movable run, the task queue of the workers that can take it."""


class StateBeforeLoss(Model):
    """How a run stood before it escalated because its machine was away."""

    state: State
    failure: RunFailure | None
    attempts: int
    restored: bool


class MachineAvailability(Model):
    """Which machine has a run now, and whether it answers."""

    moved_to: RunLocation | None = None
    away: str | None = None
    """While no worker answers for the run, what is known of why."""
    aside: StateBeforeLoss | None = None
    unsettled: bool = False
    """It has been away, and may have missed an order, or carried out one that the run gave up on."""
