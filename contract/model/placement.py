"""Which machine has a run, where many workers serve one Temporal."""

from takeback.contract.model.requests import Label
from takeback.contract.models import Model, RunFailure, State


class Place(Model):
    id: str
    """Of the home."""
    name: Label
    queue: str
    epoch: int = 0
    """How many times the run had changed hands when it came here."""


class Placed(Model):
    place: Place
    """Where it starts."""
    lease: float
    pool: str | None = None
    """For a movable run, the task queue of the workers that can take it."""


class Aside(Model):
    """How a run stood before the loss of its machine took the place of all else."""

    state: State
    failure: RunFailure | None
    attempts: int
    restored: bool


class Whereabouts(Model):
    moved_to: Place | None = None
    away: str | None = None
    """While no worker answers for the run, what is known of why."""
    aside: Aside | None = None
    unsettled: bool = False
    """It has been away, and may have missed an order, or carried out one that the run gave up on."""
