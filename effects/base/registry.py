"""Maps each kind of effect to the module that defines its `Effect` class.

To add a built-in kind, add a line to `_BUILT_IN`. The docstring of `takeback.effects` lists every step. Another
distribution registers its kind as an entry point in the group `takeback.effects`.
"""

import importlib
from functools import cache

from takeback.contract.errors import TakebackError
from takeback.contract.text import clean
from takeback.effects.base.effect import Effect, defined

ENTRY_POINTS = "takeback.effects"
_BUILT_IN = {
    "files.unrecorded": "files.unrecorded",
    "restored": "revert.after_restore",
    "http": "http",
    "sql.postgres": "sql.postgres",
    "sql.sqlite": "sql.sqlite",
    "sql.unrecorded": "sql.databases.unrecorded",
    "mail": "mail",
    "cloud": "cloud",
    "command": "commands.command",
}
"""A kind, or its start up to a dot, and the module under `takeback.effects` that defines it."""


def class_of(kind: str) -> type[Effect]:
    """Return the class of a stored effect, and load its module if need be."""
    if kind not in defined:
        load(kind)
    if kind not in defined:
        raise _unknown(kind)
    return defined[kind]


@cache
def load(kind: str) -> None:
    """Import the module that defines a kind, as any worker would. Raises if there is none."""
    from importlib.metadata import entry_points

    def covers(name: str) -> bool:
        return f"{kind}.".startswith(f"{name}.")

    if module := next((module for name, module in _BUILT_IN.items() if covers(name)), None):
        importlib.import_module(f"takeback.effects.{module}")
    elif found := [each for each in entry_points(group=ENTRY_POINTS) if covers(each.name)]:
        found[0].load()
    else:
        raise _unknown(kind)


def _unknown(kind: str) -> TakebackError:
    reason = f"No installed package has the effect {kind}. It needs an entry point of that name in {ENTRY_POINTS}."
    return TakebackError("unknown_kind", clean(reason))
