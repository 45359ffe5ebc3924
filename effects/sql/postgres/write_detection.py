"""Asking a server whether a database has been written to, without reading a table."""

import threading
from concurrent.futures import Future
from contextlib import closing, suppress
from typing import Any

import psycopg

from takeback.contract.errors import TakebackError
from takeback.contract.text import clean
from takeback.effects.sql.postgres.address import (
    IDENTITY,
    connect,
    exists,
    message_of,
    name_of,
    open_connection,
    parameters_of,
)
from takeback.effects.sql.postgres.query_runner import literal
from takeback.effects.sql.postgres.schema_query import USERS_SCHEMA

TIMEOUT = 2.0
_BESIDE, _LINGER = "postgres", "10s"
_FIRST_WITH_PROMPT_COUNTS = 150000
"""Before that version a collector keeps the counts, which may be late or lose some."""

# The sessions come before the counts, so that one which ends in between is in both rather than in neither.
_SESSIONS = """select extract(epoch from clock_timestamp())::float8,
  extract(epoch from pg_postmaster_start_time()) || ' ' || pg_current_snapshot(), d.oid,
  (select max(case when state = 'idle' then extract(epoch from state_change)::float8 else 'infinity' end)
    from pg_stat_get_activity(null) where datid = d.oid and pid <> pg_backend_pid()
    and backend_type is distinct from 'autovacuum worker'),
  current_setting('track_counts')::bool
  from pg_database d where datname = {0}"""
_COUNTS = """select concat_ws(' ', oid, xmin, pg_stat_get_db_tuples_inserted(oid), pg_stat_get_db_tuples_updated(oid),
  pg_stat_get_db_tuples_deleted(oid), extract(epoch from pg_stat_get_db_stat_reset_time(oid)),
  (select string_agg(s.xmin::text, ' ' order by setrole) from pg_db_role_setting s where setdatabase = d.oid),
  (select min(c.xmin::text) from pg_shdescription c where objoid = d.oid))
  from pg_database d where datname = {0}"""
"""A database's own settings lie in shared catalogs, which its counts leave out."""
_LOCKED = """select 1 from pg_locks where locktype = 'relation' and mode = 'AccessExclusiveLock'
  and database = (select oid from pg_database where datname = current_database())"""


_idle_connections: "dict[str, psycopg.Connection[Any]]" = {}
_refused_beside: set[str] = set()


def activity(url: str) -> dict[str, Any]:
    """Read the server's counters before a snapshot, for `is_unchanged`.

    It gives up on a slow server sooner than libpq can.
    """
    answer: Future[dict[str, Any]] = Future()

    def ask() -> None:
        try:
            answer.set_result(_activity(url))
        except BaseException as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    try:
        return answer.result(TIMEOUT)
    except TimeoutError:
        raise TakebackError("slow", clean(f"{name_of(url)} did not answer within {TIMEOUT:g} s.")) from None
    except psycopg.Error as error:
        raise TakebackError("unreadable", clean(f"{name_of(url)} cannot be read: {message_of(error)}")) from None


def _activity(url: str) -> dict[str, Any]:
    """Read the counters, on a connection that is reused.

    A login costs as much as all the rest of a tool call's journaling, so the connection is kept for a while. It is to
    another database, or the project's own DROP DATABASE would fail. The server ends it once it is idle, so that it
    holds up no shutdown.
    """
    if connection := _idle_connections.pop(url, None):
        with suppress(psycopg.OperationalError, psycopg.errors.IdleSessionTimeout):
            return _ask_and_keep(connection, url)
    if url not in _refused_beside:
        with suppress(TakebackError):
            options = f"{parameters_of(url).get('options', '')} -c idle_session_timeout={_LINGER}"
            connection = open_connection(url, autocommit=True, connect_timeout=3, dbname=_BESIDE, options=options)
        if connection and not connection.closed:
            return _ask_and_keep(connection, url)
    with closing(open_connection(url, autocommit=True, connect_timeout=3)) as connection:
        _refused_beside.add(url)
        return _ask(connection, url)


def _ask_and_keep(connection: "psycopg.Connection[Any]", url: str) -> dict[str, Any]:
    try:
        answer = _ask(connection, url)
    except BaseException:
        connection.close()
        raise
    if _idle_connections.setdefault(url, connection) is not connection:
        connection.close()
    return answer


def _ask(connection: "psycopg.Connection[Any]", url: str) -> dict[str, Any]:
    cursor = connection.execute(f"{_SESSIONS}; {_COUNTS}".format(literal(parameters_of(url)["dbname"])))
    if not (rows := cursor.fetchall()) or not cursor.nextset() or not (counted := cursor.fetchall()):
        raise TakebackError("unreachable", clean(f"{name_of(url)} does not exist."))
    [(at, moment, oid, last_busy, is_counting)], [(counts,)] = rows, counted
    is_counting &= connection.info.server_version >= _FIRST_WITH_PROMPT_COUNTS
    started = moment.partition(" ")[0]
    return {
        "at": at,
        "moment": f"{oid} {moment}",
        "counts": f"{started} {counts}" if is_counting else None,
        "lastBusy": min(last_busy or 0, at),
    }


def is_unchanged(earlier: dict[str, Any], later: dict[str, Any]) -> bool:
    """Whether nothing was written between two readings: on the whole server, or else in this database.

    A session adds to the counts only some seconds later, or as it ends. So they tell only if all have been idle.
    """
    if earlier["moment"] == later["moment"]:
        return True
    return bool(later["counts"] and earlier["counts"] == later["counts"] and later["lastBusy"] < earlier["at"])


def refuse_if_locked(url: str) -> None:
    """Raise if another session holds an exclusive lock, for which a snapshot would wait."""
    with connect(url) as db:
        if db.run(f"{_LOCKED} limit 1"):
            raise TakebackError("busy", clean(f"Another session keeps a table of {name_of(url)} locked."))


def identity_of(url: str) -> str | None:
    with connect(url, connect_timeout=2) as db:
        return db.run(f"select {IDENTITY}")


def is_unwritten_since(url: str, moment: float) -> bool:
    """Whether the server is known to have written nothing since that moment.

    Only known for a server that has made no checkpoint since then, such as one that was shut down before.
    """
    with connect(url) as db:
        # A checkpoint's time is cut to whole seconds, and its number is of the next transaction that writes.
        return bool(
            db.run(
                f"select 1 from pg_control_checkpoint() where extract(epoch from checkpoint_time) <= {moment:f}"
                " and (split_part(next_xid, ':', 1)::bigint << 32) + split_part(next_xid, ':', 2)::bigint"
                " = pg_snapshot_xmax(pg_current_snapshot())::text::bigint"
            )
        )


def is_empty(url: str) -> bool:
    if not exists(url):
        return True
    places = "select relnamespace from pg_class union select pronamespace from pg_proc"
    with connect(url) as db:
        return not db.run(f"select 1 from pg_namespace n where {USERS_SCHEMA} and n.oid in ({places}) limit 1")
