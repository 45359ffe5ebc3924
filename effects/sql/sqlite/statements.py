"""Parsing a statement's start, and asking SQLite's own compiler what it would write."""

import re
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, islice
from typing import Any

from takeback.effects.sql.sqlite.query_runner import Handle

_TOKEN = re.compile(
    r"""[\s\ufeff]+ | --[^\n]* | /\*.*?(?:\*/|\Z)
    | ( (?:'[^']*')+ | (?:"[^"]*")+ | (?:`[^`]*`)+ | \[[^\]]*\] | [\w$\x80-\U0010ffff]+ | . )""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_REPLACES = re.compile(r"\breplace\b(?!\s*\()", re.IGNORECASE)
_VIRTUAL = {"VUpdate", "VCreate", "VDestroy", "VRename"}
_LOWER = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz")
_MAIN, _TEMP = 0, 1
_LABEL_TOKENS = 80
_serial = count()


def folded(name: str) -> str:
    """A name in lower case, as SQLite compares names."""
    return name.translate(_LOWER)


def tokens(sql: str) -> Iterator[str]:
    return (match[1] for match in _TOKEN.finditer(sql) if match[1])


def _unquoted(token: str) -> str:
    if token[0] in "'\"`":
        return token[1:-1].replace(token[0] * 2, token[0])
    return token[1:-1] if token[0] == "[" else token


def split(script: str) -> Iterator[str]:
    start = 0
    for match in _TOKEN.finditer(script):
        if match[1] == ";" and sqlite3.complete_statement(script[start : match.end()]):
            yield script[start : match.end()]
            start = match.end()
    if any(tokens(script[start:])):
        yield script[start:]


def may_replace(sql: str) -> bool:
    return bool(_REPLACES.search(sql))


@dataclass(frozen=True)
class SqliteStatement:
    words: tuple[str, ...]
    """Its first few, folded and without quotes."""
    label: str
    """Its start, without strings: they may be secrets."""
    text: str

    @property
    def verb(self) -> str:
        return self.words[0] if self.words else ""

    @property
    def may_write_rows(self) -> bool:
        return self.verb != "with" or "returning" in self.text.lower()

    def subject(self, start: int) -> tuple[str, str, tuple[str, ...]]:
        """The schema and the name that stand at this word, and what follows."""
        words = (*self.words[start:], "", "")
        return (words[0], words[2], words[3:]) if words[1] == "." else ("", words[0], words[1:])

    @property
    def updated_table(self) -> str:
        return self.subject(3 if self.words[1] == "or" else 1)[1]

    @property
    def altered_table(self) -> str | None:
        if self.words[:2] not in (("alter", "table"), ("drop", "table")):
            return None
        return self.subject(4 if self.words[2:4] == ("if", "exists") else 2)[1]


def parse(sql: str) -> SqliteStatement:
    return _parse_cached(sql) if len(sql) < 4096 else _parse(sql)


def _parse(sql: str) -> SqliteStatement:
    start = next((match.start() for match in _TOKEN.finditer(sql) if match[1] not in (None, ";")), len(sql))
    first = list(islice(_TOKEN.finditer(sql, start), 2 * _LABEL_TOKENS))
    words = [match[1] for match in first if match[1] not in (None, ";")][:8]
    if len(words) < 8 and len(first) == 2 * _LABEL_TOKENS:
        words = [token for token in islice(tokens(sql[start:]), 8) if token != ";"]
    label = "".join("'…'" if match[0][0] == "'" else match[1] or " " for match in first)
    return SqliteStatement(
        tuple(folded(_unquoted(word)) for word in words), " ".join(label.split()).rstrip(";"), sql[start:]
    )


_parse_cached = lru_cache(maxsize=512)(_parse)


@dataclass(frozen=True)
class Writes:
    """What a statement would write, also through its triggers and cascades."""

    main: bool
    temp: bool
    pages: frozenset[int]
    """The first pages of the tables."""
    refusal: str | None
    replaces: bool
    assigned: tuple[int, ...] | None = None
    """For a plain UPDATE of one table, the fields that it may set."""
    every_row: bool = False


def names_in_assignments(statement: SqliteStatement) -> set[str]:
    """The names in an UPDATE before its WHERE. Each column that it sets is among them."""
    names = set()
    depth = 0
    for token in tokens(statement.text):
        depth += (token == "(") - (token == ")")
        if not depth and token.lower() == "where":
            break
        names.add(folded(_unquoted(token)))
    return names


def writes_of(db: Handle, statement: SqliteStatement, parameters: Any) -> Writes:
    # The comment defeats the cache of statements, where an EXPLAIN outlives another client's migration.
    program = db.all(f"/*{next(_serial)}*/ EXPLAIN {statement.text}", parameters)
    written = {opcode[2] for opcode in program if opcode[1] == "Transaction" and opcode[3]}
    pages = {opcode[3] for opcode in program if opcode[1] == "OpenWrite" and opcode[4] == _MAIN}
    pages |= {opcode[2] for opcode in program if opcode[1] == "Clear" and opcode[3] == _MAIN}
    refusal = None
    if written - {_MAIN, _TEMP}:
        refusal = "it writes to an attached database"
    elif _MAIN in written and any(opcode[1] in _VIRTUAL for opcode in program):
        refusal = "it changes a virtual table"
    return Writes(_MAIN in written, _TEMP in written, frozenset(pages), refusal, may_replace(statement.text))
