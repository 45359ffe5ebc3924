"""Knowing whether this process has loaded any code that journals effects, so that a worker prepares only then."""

import threading
from collections.abc import Callable

from takeback.contract.errors import TakebackError

steps_with_unmarked_work: set[object] = set()
"""Running steps that may have given work to a thread pool before effects were in use. That work knows no step."""

_lock = threading.Lock()
_is_in_use = False
_waiting: set[Callable[[], None]] = set()


def mark_in_use() -> None:
    """Called as an `Effect` is defined, and by the import of a kind that defines its own only later."""
    global _is_in_use
    with _lock:
        _is_in_use = True
        while _waiting:
            _waiting.pop()()


def is_in_use() -> bool:
    return _is_in_use


def when_in_use(prepare: Callable[[], None]) -> None:
    """Call `prepare` now if effects are in use, and else as soon as they are. No two calls overlap."""
    with _lock:
        if _is_in_use:
            prepare()
        else:
            _waiting.add(prepare)


def refuse_unmarked_work() -> None:
    """Raise in a thread that has no step, if it may be doing a step's work. Its change would go unjournaled."""
    if steps_with_unmarked_work and threading.current_thread() is not threading.main_thread():
        reason = (
            "This change was not made: takeback's effects were first imported while a step ran, too late to tell "
            "which step this work is part of. Import them at the top of the module, as in "
            "`from takeback.effects import mail`."
        )
        raise TakebackError("late_import", reason)
