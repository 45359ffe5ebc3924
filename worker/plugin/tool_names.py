"""Finds the names under which agent frameworks offer declared functions to a model."""

import gc
from collections.abc import Sequence

from takeback.contract.plugin.guarded_functions import unguarded
from takeback.interceptors.frameworks import FRAMEWORKS
from takeback.worker.plugin.declaration_checks import Function


def names_as_tools(functions: Sequence[Function]) -> list[tuple[str, Function]]:
    """Pair each function with its own name, and with that of every tool which has been made of it."""
    if not functions:
        return []
    bare = list(map(unguarded, functions))
    values = _holders([*functions, *bare]) + _module_variables(bare)
    tools = [tool for value in values for framework in FRAMEWORKS for tool in framework.tools_in(value)]
    return [
        (name, function)
        for function, unwrapped in zip(functions, bare, strict=True)
        for name in sorted({function.__name__, *(name for name, inner in tools if inner in (function, unwrapped))})
    ]


def _holders(functions: Sequence[Function]) -> list[object]:
    """The objects that have one of the functions as an attribute.

    A tool may be made anywhere, and no framework lists them.
    """
    direct = gc.get_referrers(*functions)
    return direct + gc.get_referrers(*(each for each in direct if type(each) is dict))


def _module_variables(functions: Sequence[Function]) -> list[object]:
    """The variables beside the functions. `gc.freeze()` hides them from the collector."""
    values = [value for function in functions for value in getattr(function, "__globals__", {}).values()]
    return values + [item for value in values if type(value) in (list, tuple) for item in value]
