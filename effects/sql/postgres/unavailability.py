"""Tells a server that is away or busy from one that refuses a login or a statement for good."""

import re

import psycopg

_PASSING = ("08", "25006", "40", "53100", "53300", "55P03", "57", "58030")
"""The connection, a standby in a failover, a deadlock, a full disk, no connection free, a lock, a shutdown."""
_REFUSED_LOGIN = re.compile(
    r"authentication failed|no password supplied|pg_hba\.conf|permission denied for|not permitted to log in"
    r"|does not exist|no such database|certificate"
)
"""libpq gives no code for a failed login. One that is refused in other words is only tried again in vain."""


def may_pass(error: BaseException | None) -> bool:
    if isinstance(error, psycopg.Error) and error.sqlstate:
        return error.sqlstate.startswith(_PASSING)
    return isinstance(error, psycopg.OperationalError) and not _REFUSED_LOGIN.search(str(error))
