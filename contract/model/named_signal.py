"""How a signal or an update of the user's is named to a person. Its arguments stay in the history."""

from collections.abc import Iterable
from typing import Literal

from takeback.contract.model.base import Model
from takeback.contract.model.requests import Label
from takeback.contract.text import some


class NamedSignal(Model):
    id: str
    name: Label
    kind: Literal["signal", "update"] = "signal"
    at: str | None = None
    """When it arrived. Release 0.3 did not record that."""
    step: Label | None = None
    """The label of its handler's first step."""


def in_words(signals: Iterable[NamedSignal]) -> str:
    return some((f"{each.kind} {each.name} ({each.id})" for each in signals), 8)
