"""Finds the package that supports a database's URL. It is loaded on first use, since its driver is optional.

An engine's package has these functions:

- `absolute(url)`, which no longer depends on this process's folder or environment, and `name_of(url)`.
- `track`, `track_sqlalchemy` and `execute`, for tracked connections.
- `snapshot(recorder, url, previous)` and `changes(recorder, url, before, after)`. A snapshot is a small piece of JSON
  that refers to stored blobs, and is equal to the previous one if nothing changed.
- `is_unwritten_since(url, time)` and `is_empty(url)`, for the end of an outage.
- `snapshot_found`, `without_journaled` and `identity_at`, for a database that was found and not tracked.
"""

import importlib
from typing import Any

from takeback.contract.errors import TakebackError
from takeback.contract.text import clean

_ENGINES = {"postgres": "postgres", "postgresql": "postgres", "sqlite": "sqlite", "sqlite3": "sqlite", "file": "sqlite"}


def engine_of(url: str) -> Any:
    scheme = url.partition(":")[0].partition("+")[0].lower()
    if scheme not in _ENGINES:
        raise TakebackError("unsupported", clean(f"Only PostgreSQL and SQLite databases are supported, not {scheme}."))
    return importlib.import_module(f"takeback.effects.sql.{_ENGINES[scheme]}")
