"""The cursors of an asynchronous psycopg connection. Our own statements run in a thread, while the task waits."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, aclosing, asynccontextmanager, suppress
from contextvars import copy_context
from functools import cache
from typing import Any

import psycopg

from takeback.effects.sql.postgres import psycopg_internals
from takeback.effects.sql.postgres.connection.statements import as_one, can_run_together

_THREADS = ThreadPoolExecutor(max_workers=10_000, thread_name_prefix="takeback-sql")
"""As many as are needed at once: one may wait for a lock that only another's commit frees."""


class ReentrantTaskLock:
    """A lock that the task which holds it can take again."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._depth = 0
        self._holder: object = None

    async def __aenter__(self) -> None:
        if self._holder is not asyncio.current_task():
            await self._lock.acquire()
            self._holder = asyncio.current_task()
        self._depth += 1

    async def __aexit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._holder = None
            self._lock.release()

    def locked(self) -> bool:
        return self._lock.locked()


async def _to_its_end(work: Callable[[], object]) -> tuple["asyncio.Future[object]", bool]:
    """Run `work` in a thread until it is done, and also return whether the task was cancelled meanwhile.

    The connection is the thread's until then.
    """
    thread = asyncio.get_running_loop().run_in_executor(_THREADS, copy_context().run, work)
    cancelled = False
    while not thread.done():
        try:
            await asyncio.wait([thread])
        except asyncio.CancelledError:
            cancelled = True
    return thread, cancelled


@asynccontextmanager
async def in_a_thread(manager: AbstractContextManager[None]) -> AsyncIterator[None]:
    entered, cancelled = await _to_its_end(manager.__enter__)
    if entered.exception() and cancelled:
        raise asyncio.CancelledError
    entered.result()
    try:
        if cancelled:
            raise asyncio.CancelledError
        yield
    except BaseException as error:
        failure = error
        left, _ = await _to_its_end(lambda: manager.__exit__(type(failure), failure, failure.__traceback__))
        with suppress(Exception):
            left.result()
        raise
    left, cancelled = await _to_its_end(lambda: manager.__exit__(None, None, None))
    left.result()
    if cancelled:
        raise asyncio.CancelledError


@cache
def tracked(base: type) -> type:
    class Tracked(base):  # type: ignore[misc]
        __slots__ = ()

        @asynccontextmanager
        async def _running(self, query: Any) -> AsyncIterator[None]:
            hooks = self.connection.takeback_hooks
            async with self.connection.lock, in_a_thread(hooks.running(as_one(hooks.statements(query)))):
                yield

        async def execute(self, query: Any, params: Any = None, **options: Any) -> Any:
            connection = self.connection
            hooks = self.connection.takeback_hooks
            statements = hooks.statements(query)
            if can_run_together(statements):
                async with self._running(query):
                    return await super().execute(query, params, **options)
            if params:
                statements = hooks.statements(psycopg.AsyncClientCursor(connection).mogrify(query, params))
            results = []
            async with connection.lock, in_a_thread(hooks.session.script(statements, connection.autocommit)):
                for statement in statements:
                    async with self._running(statement.text):
                        results += psycopg_internals.results_of(await super().execute(statement.text, **options))
            psycopg_internals.set_results(self, results)
            return self

        async def executemany(self, query: Any, params_seq: Any, **options: Any) -> Any:
            async with self._running(query):
                return await super().executemany(query, params_seq, **options)

        async def stream(self, query: Any, *arguments: Any, **options: Any) -> AsyncIterator[Any]:
            async with self._running(query), aclosing(super().stream(query, *arguments, **options)) as rows:
                async for row in rows:
                    yield row

        @asynccontextmanager
        async def copy(self, statement: Any, *arguments: Any, **options: Any) -> AsyncIterator[Any]:
            async with self._running(statement), super().copy(statement, *arguments, **options) as copy:
                yield copy

    Tracked.__name__ = Tracked.__qualname__ = base.__name__
    return Tracked
