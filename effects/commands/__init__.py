"""`commands.run`: journaling a command, with an optional undo command.

Every supervisor imports this, so `run` loads on first use.
"""

from typing import TYPE_CHECKING, Any

from takeback.effects.base.effects_loaded import mark_in_use

if TYPE_CHECKING:
    from takeback.effects.commands.execute import run

__all__ = ["run"]

mark_in_use()


def __getattr__(name: str) -> Any:
    if name != "run":
        raise AttributeError(f"module 'takeback.effects.commands' has no attribute {name!r}")
    from takeback.effects.commands.execute import run

    return run
