"""Make an agent's run recoverable. Names load on first use, so that the CLI starts quickly."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from takeback import effects
    from takeback.contract.errors import TakebackError
    from takeback.contract.plugin.declarations import (
        Call,
        irreversible,
        journaled,
        on_revert,
        read_only,
        recoverable,
        reversible,
    )
    from takeback.control.client.operator import Operator
    from takeback.effects.base.context import Site
    from takeback.effects.base.effect import Effect, Stuck
    from takeback.effects.base.recorder import record
    from takeback.interceptors.activity import current_key, remember
    from takeback.interceptors.code_context import checkpoint
    from takeback.interceptors.steps.rejection import Rejected
    from takeback.worker.plugin.plugin import RecoveryPlugin
    from takeback.workflows.compensation_failed import CompensationFailed

__version__ = "0.4.0"
__all__ = [
    "Call",
    "CompensationFailed",
    "Effect",
    "Operator",
    "RecoveryPlugin",
    "Rejected",
    "Site",
    "Stuck",
    "TakebackError",
    "checkpoint",
    "current_key",
    "effects",
    "irreversible",
    "journaled",
    "on_revert",
    "read_only",
    "record",
    "recoverable",
    "remember",
    "reversible",
]

_MODULES = {
    "CompensationFailed": "workflows.compensation_failed",
    "Effect": "effects.base.effect",
    "Site": "effects.base.context",
    "Stuck": "effects.base.effect",
    "record": "effects.base.recorder",
    "Operator": "control.client.operator",
    "RecoveryPlugin": "worker.plugin.plugin",
    "Rejected": "interceptors.steps.rejection",
    "TakebackError": "contract.errors",
    "checkpoint": "interceptors.code_context",
    "current_key": "interceptors.activity",
    "remember": "interceptors.activity",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'takeback' has no attribute {name!r}")
    if name == "effects":
        return __import__("takeback.effects", fromlist=[name])
    # Unlike importlib, __import__ is seen by Temporal's sandbox, which then passes the worker's own module through.
    return getattr(__import__(f"takeback.{_MODULES.get(name, 'contract.plugin.declarations')}", fromlist=[name]), name)
