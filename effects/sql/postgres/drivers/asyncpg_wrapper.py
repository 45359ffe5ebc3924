"""Tracking an asyncpg connection, in place. All that it sends passes through its protocol object, which we wrap."""

import asyncio
import os
import ssl
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

from takeback.contract.errors import TakebackError
from takeback.effects.sql.postgres.address import open_connection, url_of
from takeback.effects.sql.postgres.connection.session import PostgresSession
from takeback.effects.sql.postgres.connection.statements import PostgresStatement, as_one, can_run_together, split
from takeback.effects.sql.postgres.drivers import asyncpg_internals
from takeback.effects.sql.postgres.drivers.psycopg3_async import ReentrantTaskLock, in_a_thread
from takeback.effects.sql.postgres.query_runner import FAILED, IDLE, OPEN, QueryRunner, literal
from takeback.effects.sql.postgres.triggers import NOTICE, state_of

_VALUE = "takeback-value "
_IN_A_FAILED_TRANSACTION = "25P02"


def track(connection: Any, irreversible: bool) -> None:
    protocol = asyncpg_internals.protocol_of(connection)
    if isinstance(protocol, _Protocol):
        protocol.session.irreversible = irreversible
        return
    url = _url_of(asyncpg_internals.login_of(connection))
    _check_login(url)
    loop = asyncpg_internals.loop_of(connection)
    asyncpg_internals.replace_protocol(connection, _Protocol(protocol, loop, url, irreversible))


def _url_of(given: asyncpg_internals.Login) -> str:
    address = given.address
    host, port = address.rsplit("/.s.PGSQL.", 1) if isinstance(address, str) else address[:2]
    found = {"host": host, "port": port, "dbname": given.database, "user": given.user, "sslmode": "disable"}
    found["password"] = given.password if isinstance(given.password, str) else None
    if context := given.ssl:  # A revert must ask no less of the server than the program did.
        found["sslmode"] = given.sslmode.name if given.sslmode.name in ("allow", "prefer") else "require"
        if context is True or context.verify_mode != ssl.CERT_NONE:
            found["sslmode"] = "verify-full" if context is True or context.check_hostname else "verify-ca"
        found |= {name: os.environ.get(f"PG{name.upper()}") for name in ("sslrootcert", "sslcert", "sslkey")}
    return url_of(found)


@cache
def _check_login(url: str) -> None:
    """Raise unless a revert could log in with this URL.

    A revert logs in with libpq, which cannot use a password function or an SSL context.
    """
    try:
        open_connection(url).close()
    except TakebackError as error:
        advice = "Give the password as text, and any certificates by PGSSLROOTCERT, PGSSLCERT and PGSSLKEY."
        raise TakebackError(error.code, f"A revert could not log in as this engine does. {advice} {error}") from None


class _Runner(QueryRunner):
    """Runs our statements on the event loop, for a thread beside it."""

    def __init__(self, protocol: Any, loop: asyncio.AbstractEventLoop) -> None:
        self._protocol, self._loop = protocol, loop
        self.value: str | None = None
        self.may_have_failed = False

    def run(self, statements: str) -> str | None:
        """Run statements, and return the first value of the last.

        asyncpg returns rows only from a prepared statement, so the value comes back as a notice.
        """
        *first, last = split(statements)
        if last.words[:1] in (("select",), ("show",), ("with",)):
            query = last.text.strip().removesuffix(";")
            query = f"select current_setting('{last.words[1]}')" if last.words[0] == "show" else query
            body = f"""declare takeback_value text := (select v::text from ({query}) q (v) limit 1); begin
              if takeback_value is not null then raise info using message = '{_VALUE}' || takeback_value; end if; end"""
            statements = f"{''.join(each.text for each in first)} do {literal(body)}"
        elif not last.words:
            return None
        self.value = None
        try:
            asyncio.run_coroutine_threadsafe(self._send(statements), self._loop).result()
        except BaseException:
            self.may_have_failed = True
            raise
        return self.value

    async def _send(self, statements: str) -> None:
        await self._protocol.query(statements, None)

    @property
    def status(self) -> int:
        """The transaction's status.

        asyncpg does not tell a failed transaction from a sound one, and after a cancellation only the server can.
        """
        if self.may_have_failed:
            try:
                asyncio.run_coroutine_threadsafe(self._send("show server_version"), self._loop).result()
            except Exception as error:
                if state_of(error) == _IN_A_FAILED_TRANSACTION:
                    return FAILED
            else:
                self.may_have_failed = False
        return OPEN if self._protocol.is_in_transaction() else IDLE


class _Protocol:
    def __init__(self, protocol: Any, loop: asyncio.AbstractEventLoop, url: str, irreversible: bool) -> None:
        self._protocol = protocol
        self._lock = ReentrantTaskLock()
        self.db = _Runner(protocol, loop)
        self.session = PostgresSession(self.db, url, irreversible)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._protocol, name)

    def takes_notice(self, message: str) -> bool:
        """Handle a notice of ours, and return False for any other."""
        if message.startswith(NOTICE):
            self.session.receive(message)
        elif message.startswith(_VALUE):
            self.db.value = message.removeprefix(_VALUE)
        else:
            return False
        return True

    async def _running(self, statement: PostgresStatement, send: Callable[[], Awaitable[Any]]) -> Any:
        async with self._lock, in_a_thread(self.session.running(statement, None)):
            return await self._sending(send)

    async def _sending(self, send: Callable[[], Awaitable[Any]]) -> Any:
        try:
            return await send()
        except BaseException:
            self.db.may_have_failed = True
            raise

    async def query(self, query: str, timeout: float | None) -> Any:
        statements = split(query)
        if can_run_together(statements):
            return await self._running(as_one(statements), lambda: self._protocol.query(query, timeout))
        async with self._lock, in_a_thread(self.session.script(statements, autocommit=True)):
            return [await self.query(each.text, timeout) for each in statements][-1]

    async def prepare(self, name: str, query: str, *arguments: Any, **options: Any) -> Any:
        """Prepare a statement, after adding the triggers that it needs.

        It locks the tables already, after which no other connection could give them their triggers.
        """
        statement = split(query)[0]

        def send() -> Any:
            return self._protocol.prepare(name, query, *arguments, **options)

        if statement.kind == "rows" and self._protocol.is_in_transaction():
            return await self._running(statement, send)
        return await self._sending(send)

    async def bind_execute(self, state: Any, *arguments: Any, **options: Any) -> Any:
        return await self._bound("bind_execute", state, *arguments, **options)

    async def bind_execute_many(self, state: Any, *arguments: Any, **options: Any) -> Any:
        return await self._bound("bind_execute_many", state, *arguments, **options)

    async def bind(self, state: Any, *arguments: Any, **options: Any) -> Any:
        return await self._bound("bind", state, *arguments, **options)

    async def _bound(self, method: str, state: Any, *arguments: Any, **options: Any) -> Any:
        if not state.name:
            state.mark_unprepared()  # Our statements take the place of one that has no name.
        send = getattr(self._protocol, method)
        return await self._running(split(state.query)[0], lambda: send(state, *arguments, **options))

    async def execute(self, *arguments: Any, **options: Any) -> Any:
        """Fetches from a cursor, whose statement was seen when it was bound."""
        return await self._sending(lambda: self._protocol.execute(*arguments, **options))

    async def copy_in(self, query: str, *arguments: Any) -> Any:
        return await self._running(split(query)[0], lambda: self._protocol.copy_in(query, *arguments))

    async def copy_out(self, query: str, *arguments: Any) -> Any:
        return await self._running(split(query)[0], lambda: self._protocol.copy_out(query, *arguments))
