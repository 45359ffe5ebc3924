"""Every use of aiosqlite's private names. It has no public way to reach its sqlite3 connection or its thread."""

import sqlite3
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

import aiosqlite

from takeback.contract.library_checks import Library

AIOSQLITE = Library("aiosqlite", aiosqlite.__version__, ">=0.20,<0.23")


def check() -> None:
    """Raise unless aiosqlite has the method that is replaced below."""
    AIOSQLITE.require(aiosqlite.Connection, "_execute")


def sqlite3_connection_of(driver: Any) -> Any:
    return AIOSQLITE.get(driver, "_connection")


async def wrap_connection(driver: Any, wrap: Callable[[sqlite3.Connection], object]) -> None:
    """Replace its sqlite3 connection by what `wrap` makes of that, in its thread.

    From then on the thread works in its caller's context, which says what run or activity a statement is part of.
    """
    raw = sqlite3_connection_of(driver)

    def execute_in_context(function: Any, *arguments: Any, **options: Any) -> Any:
        return type(driver)._execute(driver, copy_context().run, function, *arguments, **options)

    driver._execute = execute_in_context
    driver._connection = await driver._execute(wrap, raw)
