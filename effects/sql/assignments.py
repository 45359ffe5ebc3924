"""Finding the columns that a transaction has set to a plain value, as in `SET n = 5` and unlike `SET n = n - 1`.

What is not understood here counts as not known, which only makes `--force` ask once more.
"""

import re
from functools import lru_cache

_NAME = r'(?:\w+|"[^"]+")'
_VALUE = r"(?:[-+]?\d[\d.]*|'(?:[^'\\]|'')*'|null|true|false|%s|%\(\w+\)s|\?\d*|[:@$]\w+|now\(\)|current_timestamp)"
_ASSIGNMENT = re.compile(rf"\s*({_NAME})\s*=\s*{_VALUE}(?:::\w[\w ]*?(?:\([\d, ]+\))?)?\s*(,|where\b|returning\b|;|$)")
_UPDATE = re.compile(rf"\s*update\s+(?:or\s+\w+\s+|only\s+)?(?:{_NAME}\.)?({_NAME})\s+(?:(?:as\s+)?\w+\s+)?set\b")
_LONGEST = 4096


def column_name(table: str, column: str) -> str:
    return f"{table.rpartition('.')[2]}.{column}".replace('"', "").lower()


class Assignments:
    def __init__(self) -> None:
        self._columns: set[str] | None = set()

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(sorted(self._columns or ()))

    def note(self, statement: str) -> None:
        found = _assigned_by(statement) if len(statement) <= _LONGEST else _assigned_by.__wrapped__(statement)
        if found is None:
            self._columns = None
        elif self._columns is not None:
            self._columns |= found


@lru_cache(512)
def _assigned_by(statement: str) -> frozenset[str] | None:
    """The columns that a statement sets to plain values, or None if it may calculate one."""
    text = statement.lower()
    update = _UPDATE.match(text)
    if not update:
        return None if re.search(r"(?<!for )\bupdate\b", text) else frozenset()
    columns = set()
    at = update.end()
    while assignment := _ASSIGNMENT.match(text, at):
        columns.add(column_name(update[1], assignment[1]))
        if assignment[2] != ",":
            return frozenset(columns)
        at = assignment.end()
    return None
