"""Every use of asyncpg's private names. It has no hook around a statement, and tells nobody how it logged in."""

from functools import cache
from typing import Any, NamedTuple

import asyncpg

from takeback.contract.library_checks import Library

ASYNCPG = Library("asyncpg", asyncpg.__version__, ">=0.30,<0.33")

_OF_A_CONNECTION = ("_protocol", "_loop", "_params", "_addr", "_process_log_message")
_OF_THE_PROTOCOL = (
    *("query", "prepare", "bind", "bind_execute", "bind_execute_many", "execute", "copy_in", "copy_out"),
    "is_in_transaction",
)
_OF_A_STATEMENT = ("name", "query", "mark_unprepared")


class Login(NamedTuple):
    address: Any
    """The path of a socket, or a host and a port."""
    database: str
    user: str
    password: Any
    ssl: Any
    sslmode: Any


def check() -> None:
    """Raise unless asyncpg has the names below, and the methods that a stand-in for its protocol has to wrap."""
    ASYNCPG.require(asyncpg.Connection, *_OF_A_CONNECTION)
    ASYNCPG.require(asyncpg, *(f"protocol.Protocol.{name}" for name in _OF_THE_PROTOCOL))
    ASYNCPG.require(asyncpg, *(f"protocol.protocol.PreparedStatementState.{name}" for name in _OF_A_STATEMENT))


def protocol_of(connection: Any) -> Any:
    return connection._protocol


def loop_of(connection: Any) -> Any:
    return connection._loop


def login_of(connection: Any) -> Login:
    return Login(connection._addr, *(ASYNCPG.get(connection, f"_params.{name}") for name in Login._fields[1:]))


def replace_protocol(connection: Any, protocol: Any) -> None:
    """Send everything through `protocol`. Its `takes_notice(message)` sees each notice first, and may keep it."""
    connection.__class__ = _with_notice_filter(connection.__class__)
    connection._protocol = protocol


@cache
def _with_notice_filter(base: type) -> type:
    class Tracked(base):  # type: ignore[misc]
        __slots__ = ()

        def _process_log_message(self, fields: dict[str, str], last_query: str) -> None:
            if not self._protocol.takes_notice(fields.get("M", "")):
                super()._process_log_message(fields, last_query)

    Tracked.__name__ = Tracked.__qualname__ = base.__name__
    return Tracked
