"""SQLite as Apple ships it: each new connection of this process starts in defensive mode."""

import _sqlite3
import ctypes
import sqlite3
from contextlib import closing

import pytest

_library = ctypes.CDLL(getattr(_sqlite3, "__file__", None))
_library.sqlite3_db_config.argtypes = [ctypes.c_void_p, ctypes.c_int]


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
def _on_open(handle, _error, _api):
    return _library.sqlite3_db_config(handle, 1010, ctypes.c_int(1), ctypes.c_void_p())


@pytest.fixture
def defensive():
    assert _library.sqlite3_auto_extension(_on_open) == 0
    try:
        with closing(sqlite3.connect(":memory:")) as db, pytest.raises(sqlite3.Error, match="may not be modified"):
            db.executescript("PRAGMA writable_schema = ON; DELETE FROM sqlite_master")
        yield
    finally:
        _library.sqlite3_cancel_auto_extension(_on_open)
