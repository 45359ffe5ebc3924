"""Making work that a step gives to a thread pool a part of that step.

A thread pool does not pass context variables on, so that work's effects would go unjournaled. This is the plugin's one
patch of the whole process. It is made only once a step has begun and the program has imported a kind of effect.
"""

import concurrent.futures.thread
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

from takeback.effects.base import in_use
from takeback.effects.base.recorder import find_recorder, worker_tables

_lock = threading.Lock()
_running_steps: set[object] = set()


@contextmanager
def during_step() -> Iterator[None]:
    """Patch thread pools now if effects are in use, and else as soon as they are."""
    step = object()
    with _lock:
        _running_steps.add(step)
    try:
        in_use.when_in_use(_patch_submit)
        yield
    finally:
        with _lock:
            _running_steps.discard(step)
            in_use.steps_with_unmarked_work.discard(step)


def _is_unmarked_pool_work() -> bool:
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(None))
    return find_recorder.get() is None and concurrent.futures.thread.__file__ in files


@cache
def _patch_submit() -> None:
    """Wrap `ThreadPoolExecutor.submit`, once. It carries only takeback's own variables, and only from an activity."""
    if _is_unmarked_pool_work():  # The first import of a kind is in work that was submitted before this.
        with _lock:
            in_use.steps_with_unmarked_work.update(_running_steps)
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
