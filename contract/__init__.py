"""The recovery contract: the machine, the run around it, and every wire name. No I/O."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from takeback.contract.rules.state_machine import Machine, reduce, start

__all__ = ["Machine", "reduce", "start"]


def __getattr__(name: str) -> object:
    # Lazy, so that importing a name or an error does not load pydantic.
    if name not in __all__:
        raise AttributeError(f"module 'takeback.contract' has no attribute {name!r}")
    return getattr(import_module("takeback.contract.rules.state_machine"), name)
