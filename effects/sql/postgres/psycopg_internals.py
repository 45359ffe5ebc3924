"""Every use of psycopg's private names, and of its undocumented modules `generators` and `waiting`.

psycopg has no hook around its own BEGIN and COMMIT, and no cursor that drops rows as they arrive.
"""

from collections.abc import Callable
from typing import Any

from takeback.contract.extras import needing
from takeback.contract.library_checks import Library

with needing("sql"):
    import psycopg

PSYCOPG = Library("psycopg", psycopg.__version__, ">=3.2,<3.4")

_OF_THE_PACKAGE = ("generators.execute", "generators.fetch", "generators.send", "waiting.wait")
_OF_A_CONNECTION = ("_exec_command", "_start_query", "_check_connection_ok", "_get_tx_start_command")
_OF_A_CURSOR = (
    *("_results", "_select_current_result"),
    *("_maybe_prepare_gen", "_execute_send", "_check_results", "_set_results"),
)


def check(connection: object = None) -> None:
    """Raise unless psycopg, and `connection` if one is given, have all the names that the functions below use."""
    PSYCOPG.require(psycopg, *_OF_THE_PACKAGE)
    PSYCOPG.require(psycopg.BaseConnection, *_OF_A_CONNECTION)
    PSYCOPG.require(psycopg.Cursor, *_OF_A_CURSOR)
    if connection is not None:
        PSYCOPG.require(connection, "_pipeline", "lock")


def wrap_commands(connection: Any, wrapper: Callable[..., Any]) -> None:
    """Pass the driver's own statements to `wrapper`, after the generator function that would have run them."""
    run = connection._exec_command
    connection._exec_command = lambda *arguments, **options: wrapper(run, *arguments, **options)


def before_each_query(connection: Any, hook: Callable[[], None]) -> None:
    """Call `hook` whenever any cursor of the connection starts a query."""
    start = connection._start_query

    def start_after_hook() -> Any:
        hook()
        return start()

    connection._start_query = start_after_hook


def is_in_pipeline(connection: Any) -> bool:
    return bool(connection._pipeline)


def begin_statement(connection: Any) -> str | None:
    """The BEGIN that the driver would send, or None in autocommit. Raises as the driver would if it is closed."""
    connection._check_connection_ok()
    return None if connection.autocommit else connection._get_tx_start_command().decode()


def results_of(cursor: Any) -> list[Any]:
    return list(cursor._results)


def set_results(cursor: Any, results: list[Any]) -> None:
    """Leave the cursor as if it had run all those statements in one string."""
    cursor._results = results
    cursor._select_current_result(0)


def cursor_receiving_by(base: type, receive: Callable[[Any], Any]) -> type:
    """A cursor class that sends a query, and has the generator `receive(connection)` collect the results."""

    class Receiving(base):  # type: ignore[misc]
        __slots__ = ()

        def _maybe_prepare_gen(self, query: Any, *, prepare: Any = None, binary: Any = None) -> Any:
            self._execute_send(query, binary=binary)
            results = yield from receive(self.connection)
            self._check_results(results)
            self._set_results(results)

    return Receiving


def flush(pgconn: Any) -> Any:
    """A generator that sends what is queued."""
    return PSYCOPG.get(psycopg, "generators.send")(pgconn)


def next_result(pgconn: Any) -> Any:
    """A generator that returns the next result, or None after the last."""
    return PSYCOPG.get(psycopg, "generators.fetch")(pgconn)


def wait_for_results(pgconn: Any) -> Any:
    """Block until the query that was sent has ended, and return the list of its results."""
    execution = PSYCOPG.get(psycopg, "generators.execute")(pgconn)
    return PSYCOPG.get(psycopg, "waiting.wait")(execution, pgconn.socket, interval=0.1)
