"""Make an agent's run recoverable. Names load on first use, so that the CLI starts quickly."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from takeback import effects
    from takeback.contract.declarations import Call, irreversible, on_revert, read_only, recoverable, reversible
    from takeback.contract.errors import TakebackError
    from takeback.control.operator import Operator
    from takeback.effects.effect import Effect, Stuck
    from takeback.effects.ledger import record
    from takeback.effects.site import Site
    from takeback.interceptors.activity_side import current_key, remember
    from takeback.interceptors.strand import checkpoint
    from takeback.worker.plugin import RecoveryPlugin

__version__ = "0.4.0"
__all__ = [
    "Call",
    "Effect",
    "Operator",
    "RecoveryPlugin",
    "Site",
    "Stuck",
    "TakebackError",
    "checkpoint",
    "current_key",
    "effects",
    "irreversible",
    "on_revert",
    "read_only",
    "record",
    "recoverable",
    "remember",
    "reversible",
]

_MODULES = {
    "Effect": "effects.effect",
    "Site": "effects.site",
    "Stuck": "effects.effect",
    "record": "effects.ledger",
    "Operator": "control.operator",
    "RecoveryPlugin": "worker.plugin",
    "TakebackError": "contract.errors",
    "checkpoint": "interceptors.strand",
    "current_key": "interceptors.activity_side",
    "remember": "interceptors.activity_side",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'takeback' has no attribute {name!r}")
    if name == "effects":
        return __import__("takeback.effects", fromlist=[name])
    # Unlike importlib, __import__ is seen by Temporal's sandbox, which then passes the worker's own module through.
    return getattr(__import__(f"takeback.{_MODULES.get(name, 'contract.declarations')}", fromlist=[name]), name)
