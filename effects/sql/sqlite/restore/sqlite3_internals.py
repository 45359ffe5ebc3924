"""Turning defensive mode off on a connection of our own, which on Python 3.11 needs sqlite3's internals.

Apple's SQLite starts every connection in it. It forbids writing the schema's table and the tables behind a virtual one,
and no other SQL can put back a schema's order, a full-text index, or the absence of `sqlite_sequence`.
"""

import _sqlite3
import sqlite3
import sys
from contextlib import suppress

from takeback.effects.sql.sqlite.query_runner import Handle

_SQLITE_DBCONFIG_DEFENSIVE = 1010


def turn_defensive_mode_off(db: Handle) -> None:
    if sys.version_info >= (3, 12):
        db.raw.setconfig(_SQLITE_DBCONFIG_DEFENSIVE, False)
    elif sys.implementation.name == "cpython" and _is_on(db):
        import ctypes

        # Python 3.11 has no `setconfig`. Its connection's first field is SQLite's handle.
        handle = ctypes.c_void_p.from_address(id(db.raw) + object.__basicsize__)
        # Looked up through the module, so that it is the library which made that handle.
        with suppress(OSError, AttributeError):
            configure = ctypes.CDLL(getattr(_sqlite3, "__file__", None)).sqlite3_db_config
            configure.argtypes = [ctypes.c_void_p, ctypes.c_int]  # Apple's ARM passes the variadic rest differently.
            configure(handle, _SQLITE_DBCONFIG_DEFENSIVE, ctypes.c_int(0), ctypes.c_void_p())


def _is_on(db: Handle) -> bool:
    db.run("PRAGMA writable_schema = ON")
    try:
        db.run("EXPLAIN DELETE FROM temp.sqlite_master")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
            raise
        return True
    finally:
        db.run("PRAGMA writable_schema = OFF")
    return False
