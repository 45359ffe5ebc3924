"""The rules of recovery, the models that are stored, and every wire name. Nothing here does I/O.

- `run.Run` takes a request or a report, and gives events and an order. Start reading there.
- `rules`: what each request and report does. Its docstring says how to add a signal.
- `policy`: the policy file. Its docstring says how to add a key.
- `model`: what a run remembers, is asked, orders and is told.
- `plugin`: a user's workflow as data.
- `views`: what queries and alerts answer.
- `secrets` and `text`: finding secrets, and making text safe to store and to show.
- `names`: the names of signals, activities, workflows and patches.

`start`, `reduce` and `Machine` are the public state machine, from `rules.state_machine`.
"""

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
