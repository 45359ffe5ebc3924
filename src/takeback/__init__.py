"""Make an agent's run recoverable. Names load on first use, so that the CLI starts quickly."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from takeback.contract.errors import TakebackError
    from takeback.control.operator import Operator

__version__ = "0.1.0"
__all__ = ["Operator", "TakebackError"]

_MODULES = {"Operator": "takeback.control.operator", "TakebackError": "takeback.contract.errors"}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'takeback' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
