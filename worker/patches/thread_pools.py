"""Making work that a step gives to a thread pool a part of that step.

A thread pool does not pass context variables on, so that work's effects would go unjournaled. This is the plugin's one
patch of the whole process. It is made only once a step has begun and the program has imported a kind of effect.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

from takeback.effects.base import effects_loaded
from takeback.effects.base.recorder import find_recorder, worker_tables

_lock = threading.Lock()
_running_steps: set[object] = set()


@contextmanager
def during_step() -> Iterator[None]:
    """Patch thread pools now if effects are in use, and else as soon as they are."""
    effects_loaded.when_in_use(_patch_submit)
    step = object()
    with _lock:
        _running_steps.add(step)
    try:
        yield
    finally:
        with _lock:
            _running_steps.discard(step)
            effects_loaded.steps_with_unmarked_work.discard(step)


@cache
def _patch_submit() -> None:
    """Wrap `ThreadPoolExecutor.submit`, once. It carries only takeback's own variables, and only from an activity."""
    with _lock:  # Any of them may have submitted work already.
        effects_loaded.steps_with_unmarked_work.update(_running_steps)
    submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

    @wraps(submit)
    def submit_within_step(pool: ThreadPoolExecutor, work: Callable[..., Any], /, *args: Any, **kw: Any) -> Future[Any]:
        recorder, tables = find_recorder.get(), worker_tables.get()

        def within_step() -> Any:
            before = find_recorder.set(recorder), worker_tables.set(tables)
            try:
                return work(*args, **kw)
            finally:
                find_recorder.reset(before[0])
                worker_tables.reset(before[1])

        return submit(pool, work, *args, **kw) if recorder is None else submit(pool, within_step)

    ThreadPoolExecutor.submit = submit_within_step  # type: ignore[method-assign, assignment]
