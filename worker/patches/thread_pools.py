"""A thread pool does not pass context variables on, so what an activity hands to one would go unjournaled."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, wraps
from typing import Any

from takeback.effects.base.recorder import find_recorder, worker_tables


@cache
def carry_the_step() -> None:
    """Once for a process. Only takeback's own variables are carried, and only from within an activity."""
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
