"""Puts a check in front of each function that is declared with `approve=`.

A run knows a step by its name. A framework can give a function any name at any time, or run it where no step is
journaled, so only the function itself knows that it is being called.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

Function = Callable[..., Any]

_GUARDED = "__takeback_guarded__"

checks: list[Callable[[Function, tuple[Any, ...], dict[str, Any]], None]] = []
"""Each gets the function and its arguments, and raises to refuse the call. There is none until the plugin is loaded."""


def guarded(function: Function) -> Function:
    def check(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        for each in checks:
            each(wrapper, args, kwargs)

    def plain(*args: Any, **kwargs: Any) -> Any:
        check(args, kwargs)
        return function(*args, **kwargs)

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        check(args, kwargs)
        return await function(*args, **kwargs)

    wrapper = wraps(function)(awaited if inspect.iscoroutinefunction(function) else plain)
    # Declarations are only weakly held, and whoever has made a tool of the bare function may drop this one.
    vars(function)[_GUARDED] = wrapper
    return wrapper


def unguarded(function: Function) -> Function:
    """The function that `guarded` was given. Any other is returned as it is."""
    inner: Function = getattr(function, "__wrapped__", function)
    return inner if getattr(inner, _GUARDED, None) is function else function
