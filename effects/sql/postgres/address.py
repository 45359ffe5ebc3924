"""Connecting to a database, by a URL that means the same in every process."""

import getpass
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any
from urllib.parse import quote, urlencode

from takeback.contract.errors import TakebackError
from takeback.contract.extras import needing
from takeback.contract.text import clean
from takeback.effects.sql.postgres.query_runner import FAILED, OPEN, NoConnectionFree, OwnRunner, literal

with needing("sql"):
    import psycopg
    from psycopg import pq
    from psycopg.conninfo import conninfo_to_dict

OLDEST_SERVER = 140000
POOLER_TIMEOUT = 10.0
"""For a second connection, which a pooler may have only when the first is given back."""
IDENTITY = "(select system_identifier from pg_catalog.pg_control_system()) || '/' || pg_catalog.current_database()"
"""The same for one database, by whatever address it is reached."""

STARTED = "extract(epoch from pg_catalog.pg_postmaster_start_time())::text"
"""When the server started, which tells whether it has restarted since."""
_USUAL_ANSWER = 1.0
_POOLER_RETRY = 20.0
"""A little more than PgBouncer's default `server_login_retry`."""
_FILES = ("passfile", "sslcert", "sslkey", "sslrootcert", "sslcrl")
_STORED_PARAMETERS = (
    *("host", "hostaddr", "port", "dbname", "user", "password", "options", "service"),
    *("sslmode", "sslpassword", "channel_binding", *_FILES),
)
_FOR_PRISMA = ("schema", "connection_limit", "pool_timeout", "pgbouncer")


def parameters_of(url: str) -> dict[str, str]:
    scheme, _, rest = url.partition("://")
    place, _, query = rest.partition("?")
    query = "&".join(each for each in query.split("&") if each.partition("=")[0] not in _FOR_PRISMA)
    try:
        parsed = conninfo_to_dict(f"{scheme.partition('+')[0].lower()}://{place}?{query}")
    except psycopg.Error:
        # The parser's own message may quote the password.
        reason = "That is no PostgreSQL URL. It has the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE."
        raise TakebackError("bad_url", reason) from None
    return {name: str(value) for name, value in parsed.items()}


def url_of(parameters: Mapping[str, Any]) -> str:
    kept = {name: str(parameters[name]) for name in _STORED_PARAMETERS if parameters.get(name)}
    kept |= {name: os.path.abspath(kept[name]) for name in _FILES if kept.get(name, "system") != "system"}
    return f"postgresql:///{quote(kept.pop('dbname', ''), safe='')}?{urlencode(kept, quote_via=quote)}"


def absolute(url: str) -> str:
    """Complete a URL with what libpq would take from this process's environment."""
    given = parameters_of(url)
    if "service" not in given:
        defaults = {each.keyword.decode(): each.val.decode() for each in pq.Conninfo.get_defaults() if each.val}
        given = {"user": getpass.getuser(), **defaults, **given}
        given.setdefault("dbname", given["user"])
    return url_of(given)


def name_of(url: str) -> str:
    given = parameters_of(url)
    host = given.get("host") or given.get("hostaddr") or given.get("service", "")
    port = "" if given.get("port", "5432") == "5432" else f":{given['port']}"
    return f"postgresql://{quote(host, safe=',:')}{port}/{given.get('dbname', '')}"


def open_connection(url: str, **options: Any) -> "psycopg.Connection[Any]":
    given: dict[str, Any] = {"connect_timeout": 10, **parameters_of(url), **options}
    if "service" not in given:  # This process's own variables must not lead elsewhere.
        given = {"host": "", "hostaddr": "", "port": "", "options": "", **given}
    try:
        connection = psycopg.connect(**{**given, "client_encoding": "UTF8"}, prepare_threshold=None)
    except psycopg.Error as error:
        raise _unreachable(url, error) from None
    if connection.info.server_version < OLDEST_SERVER:
        connection.close()
        raise too_old()
    return connection


@contextmanager
def connect(url: str, timeout: float | None = None, **options: Any) -> Iterator[OwnRunner]:
    """Open a connection of our own.

    What is not committed is rolled back at the end. `timeout` is for a pooler that has no connection free.
    """
    try:
        db = _log_in(url, timeout, options) if timeout or options else _log_in_unless_dropped(url)
    except psycopg.Error as error:
        raise _unreachable(url, error) from None
    with closing(db.connection):
        try:
            yield db
        finally:
            # A pooler closes the server's connection if its client leaves in the middle of a transaction.
            if db.pooled and db.status in (OPEN, FAILED):
                with suppress(psycopg.Error):
                    db.run("rollback")


def _log_in(url: str, timeout: float | None, options: Mapping[str, Any]) -> OwnRunner:
    connection = open_connection(url, autocommit=True, **options)
    try:
        return OwnRunner(connection, timeout)
    except BaseException:
        connection.close()
        raise


def _log_in_unless_dropped(url: str) -> OwnRunner:
    """Log in, or fail quickly if the database is gone.

    PgBouncer lets a client wait for two minutes for a database that has been dropped.
    """
    with suppress(NoConnectionFree):
        return _log_in(url, _USUAL_ANSWER, {})
    try:
        is_dropped = not _is_listed(url, POOLER_TIMEOUT)
    except (TakebackError, psycopg.Error):
        is_dropped = False
    if is_dropped:
        raise psycopg.OperationalError("The database does not exist.")
    return _log_in(url, None, {})


@contextmanager
def connect_beside(url: str, timeout: float | None = None) -> Iterator[OwnRunner]:
    """Connect to `template1`, which every server has, and which is like a new database."""
    with connect(url, timeout, dbname="template1") as db:
        try:
            yield db
        finally:
            db.discard()  # Nobody can create a database while a pooler keeps a connection to the template.


def exists(url: str) -> bool:
    with suppress(TakebackError), connect(url):
        return True
    return _is_listed(url)


def wait_for_pooler(url: str) -> None:
    """Wait until the pooler accepts logins again.

    After a login to a dropped database, PgBouncer refuses all for a while, although it has been made again.
    """
    deadline = time.monotonic() + _POOLER_RETRY
    while time.monotonic() < deadline:
        with suppress(TakebackError), connect(url):
            return
        time.sleep(0.2)


def _is_listed(url: str, timeout: float | None = None) -> bool:
    with connect_beside(url, timeout) as db:
        return bool(db.run(f"select 1 from pg_database where datname = {literal(parameters_of(url)['dbname'])}"))


def _unreachable(url: str, error: "psycopg.Error") -> TakebackError:
    return TakebackError("unreachable", clean(f"{name_of(url)} cannot be reached: {message_of(error)}"))


def too_old() -> TakebackError:
    return TakebackError("unsupported", "takeback needs PostgreSQL 14 or later.")


def message_of(error: "psycopg.Error") -> str:
    primary, detail = error.diag.message_primary, error.diag.message_detail
    return " ".join((f"{primary}. {detail or ''}" if primary else str(error)).split())
