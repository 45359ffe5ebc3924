"""What a run's workflow and its activities say to each other."""

from typing import Any

from pydantic import Field

from takeback.contract.model.base import Model
from takeback.contract.model.reports import Batch


class StoreCall(Model):
    key: str
    log_offset: int
    argument: Any = None


class StoreResult(Model):
    """An activity's result, with the log's next batches, so that the run knows what happened before it."""

    value: Any = None
    batches: list[Batch] = Field(default_factory=list)
    more: bool = False
