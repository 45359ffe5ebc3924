"""Reading from a piece of SQL, or a function's body, which tables it writes and which functions it calls.

A mistake here cannot hide a write: the server is asked at the commit, which is refused if one was missed.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

from takeback.effects.sql.postgres.connection.statements import split, tokens_of

Verb = Literal["insert", "update", "delete", "truncate"]

_UNKNOWN = "takeback_unknown"
"""Stands for the part of a dynamic statement that is only known when it runs."""
_PLACEHOLDER = re.compile(r"%(?:\d+\$)?-?\d*([sIL])")
_LONG = 4096
_TEXT = re.compile(
    r"""("[^"]*")|--[^\n]*|/\*.*?\*/|\b[eE]'(?:[^'\\]|\\.)*'|'[^']*'|(\$(?:[^\W\d]\w*)?\$).*?\2""", re.DOTALL
)
_ROW_OF_CONSTANTS = re.compile(r",\s*\((?:[\s\d,.$+-]++|null|true|false|default|%s|%\(\w+\)s|::\w+)*+\)", re.IGNORECASE)
_NO_VERB_AFTER = {"on", "for", "key", "or", "before", "after", "of", "grant", "revoke", ",", "."}
_NO_FUNCTIONS = {"values", "in", "exists", "any", "and", "or", "not", "as", "on", "from", "where", "select", "using"}
_NOT_RUN = {"function", "procedure", "rule", "trigger", "policy", "view", "publication"}
_LONGEST_NAME = 63
_BEFORE_A_NAME = {"into", "update", "delete", "truncate", "only", "table", "exists", "copy", "."}
_TRIGGERS_NAMES = {"tg_table_name", "tg_table_schema", "tg_relname"}
_RUN_A_QUERY = {"query_to_xml", "query_to_xml_and_xmlschema", "ts_stat"}


class Name(NamedTuple):
    schema: str | None
    name: str

    @property
    def pattern(self) -> str | None:
        """A regular expression for a name of which only parts are known, such as `tg_table_name || '_history'`."""
        return f"^{'.*'.join(map(re.escape, self.name.split(_UNKNOWN)))}$" if _UNKNOWN in self.name else None

    def fits(self, schema: str, name: str) -> bool:
        if self.pattern:
            return bool(re.search(self.pattern, name))
        # With parameters, a driver wants each percent sign doubled.
        in_schema = self.schema is None or self.schema == schema or _UNKNOWN in self.schema
        return in_schema and name in (self.name, self.name.replace("%%", "%"))


class Write(NamedTuple):
    table: Name
    verb: Verb
    columns: frozenset[str] | None = None
    """Those that an update sets. None for any."""


@dataclass(frozen=True)
class Targets:
    writes: frozenset[Write] = frozenset()
    calls: frozenset[Name] = frozenset()
    words: frozenset[str] = frozenset()
    """Any of them may be a view, which calls functions when it is read."""
    prepared: frozenset[str] = frozenset()
    """The prepared statements that it executes."""
    dynamic: bool = False
    """It makes up a statement that may write to any table."""
    reads_unnamed: bool = False
    """It makes up the name of something that it reads, which may be any view."""


def of_statement(text: str) -> Targets:
    if len(text) <= _LONG:
        return _remembered(text)
    if re.match(r"\s*(?:insert|update|delete|merge)\b", text, re.IGNORECASE):
        text = _ROW_OF_CONSTANTS.sub("", _TEXT.sub(r" \1 ", text))  # Reading a bulk insert word by word is slow.
    return _of_statement(text)


def _of_statement(text: str) -> Targets:
    reader = _Reader()
    for statement in split(text):
        tokens = tokens_of(statement.text)
        first = _at(tokens, 0)
        only_defines = first == "create" and _NOT_RUN.intersection(tokens[1:5]) and "materialized" not in tokens[:5]
        only_plans = first == "explain" and not {"analyze", "analyse"}.intersection(tokens)
        if not (only_defines or only_plans or first in ("grant", "revoke", "comment", "drop")):
            reader.read(tokens, is_code=False)
    return reader.targets()


_remembered = lru_cache(512)(_of_statement)


def of_code(text: str) -> Targets:
    """The targets of a function's body in SQL or PL/pgSQL, a rule's actions, or a view's query."""
    reader = _Reader()
    reader.read(tokens_of(text), is_code=True)
    return reader.targets()


def base_of_view(query: str) -> Name | None:
    """The one table that a simple view passes its writes to."""
    tokens = tokens_of(query)
    at = next(
        (at for at in _outside_brackets(tokens, 0) if tokens[at] == "from" and tokens[at - 1] != "distinct"), None
    )
    return None if at is None else _name_at(tokens, at + 1)[0]


class _Reader:
    def __init__(self) -> None:
        self._writes: set[Write] = set()
        self._calls: set[Name] = set()
        self._words: set[str] = set()
        self._prepared: set[str] = set()
        self._dynamic = self._reads_unnamed = False

    def targets(self) -> Targets:
        unnamed = any(not each.table.name.replace(_UNKNOWN, "") for each in self._writes)
        dynamic = self._dynamic or unnamed or any(_UNKNOWN in each.name for each in self._calls)
        writes = frozenset(self._writes)
        calls = frozenset(self._calls)
        words = frozenset(self._words)
        return Targets(writes, calls, words, frozenset(self._prepared), dynamic, self._reads_unnamed)

    def read(self, tokens: Sequence[str], is_code: bool) -> None:
        into: Name | None = None
        """The table of the latest INSERT or MERGE, whose later clauses do not name it again."""
        tables_end = 0
        first_word = _at(tokens, 0)
        for at, token in enumerate(tokens):
            before = _at(tokens, at - 1)
            after = _at(tokens, at + 1)
            first_word = after if token == ";" else first_word
            if token.startswith("'"):
                string_is_code = first_word == "do" or (is_code and before in ("as", "do"))
                if string_is_code:
                    self.read(tokens_of(token[1:]), is_code=True)
                continue
            if (word := _identifier(token)) is None:
                continue
            self._words.add(word)
            is_a_call = after == "(" and at >= tables_end and (token not in _NO_FUNCTIONS or before == ".")
            if is_a_call:
                self._calls.add(Name(_identifier(_at(tokens, at - 2)) if before == "." else None, word))
            self._reads_unnamed |= _UNKNOWN in word and _leading(tokens, at) in ("from", "join", "using")
            if token in _RUN_A_QUERY and after == "(":
                query = _at(tokens, at + 2)
                self._dynamic |= not query.startswith("'") or _at(tokens, at + 3) not in (",", ")")
                self.read(tokens_of(query[1:]), is_code=False)
            elif token == "execute" and after not in ("function", "procedure", "on"):
                self._executes(tokens, at + 1) if is_code else self._prepared.add(_identifier(after) or "")
            elif before in _NO_VERB_AFTER:
                continue
            elif token in ("insert", "merge") and after == "into":
                into, tables_end = _name_at(tokens, at + 2)
                self._add(into if token == "insert" else None, "insert")
            elif token == "insert" and before == "then":
                self._add(into, "insert")
            elif token == "update":
                table, end = (into, at + 1) if after == "set" else _name_at(tokens, at + 1)
                self._add(table, "update", _columns_set(tokens, end))
            elif token == "delete" and (after == "from" or before == "then"):
                self._add(_name_at(tokens, at + 2)[0] if after == "from" else into, "delete")
            elif token == "copy":
                table, tables_end = _name_at(tokens, at + 1 + (after == "binary"))
                direction = next((tokens[each] for each in _outside_brackets(tokens, tables_end)), None)
                self._add(table if direction == "from" else None, "insert")
            elif token == "truncate":
                end = at + (after == "table")
                while end == at + (after == "table") or _at(tokens, end) == ",":
                    table, end = _name_at(tokens, end + 1)
                    self._add(table, "truncate")

    def _add(self, table: Name | None, verb: Verb, columns: frozenset[str] | None = None) -> None:
        if table:
            self._writes.add(Write(table, verb, columns))

    def _executes(self, tokens: Sequence[str], start: int) -> None:
        """Read the statement of PL/pgSQL's EXECUTE, as far as it is written out."""
        parts: list[list[str]] = [[]]
        previous = start
        for at in _outside_brackets(tokens, start, with_brackets=True):
            if tokens[at] in ("into", "using", "loop"):
                break
            parts[-1] += tokens[previous:at] if tokens[at] == ")" else []
            parts.append([]) if tokens[at] == "|" else parts[-1].append(tokens[at])
            previous = at + 1
        made = tokens_of("".join(map(_text_of, filter(None, parts))))
        self._dynamic |= not made or any(before == ";" and _UNKNOWN in word for before, word in pairwise([";", *made]))
        self.read(made, is_code=True)
        # A part that is not quoted may be any SQL, such as a call, unless it stands where only a name can.
        raw = tokens_of("".join(_text_of(each, name="quoted") for each in parts if each))
        self._dynamic |= any(
            _UNKNOWN in token and token[0] not in "'\"" and _leading(raw, at) not in _BEFORE_A_NAME
            for at, token in enumerate(raw)
        )


def _leading(tokens: Sequence[str], at: int) -> str:
    """The word that says what the name there is for."""
    start = at - 2 if _at(tokens, at - 1) == "." and _identifier(_at(tokens, at - 2)) else at
    before = _at(tokens, start - 1)
    return "delete" if (_at(tokens, start - 2), before) == ("delete", "from") else before


def _text_of(expression: list[str], name: str = _UNKNOWN) -> str:
    """The SQL that an expression builds, as far as it is known. `name` stands for what is sure to be one identifier."""
    if len(expression) == 1 and expression[0].startswith("'"):
        return expression[0][1:]
    starts_with_a_literal = _at(expression, 2).startswith("'") and _at(expression, 3) in (",", ")")
    if expression[:2] == ["format", "("] and starts_with_a_literal:
        return _PLACEHOLDER.sub(lambda match: {"L": "0", "I": name}.get(match[1], _UNKNOWN), expression[2][1:])
    if expression[:2] in (["quote_literal", "("], ["quote_nullable", "("]):
        return "0"
    is_name = expression[:2] == ["quote_ident", "("] or expression[-1] in ("regclass", *_TRIGGERS_NAMES)
    return name if is_name else _UNKNOWN


def _at(tokens: Sequence[str], at: int) -> str:
    return tokens[at] if 0 <= at < len(tokens) else ""


def _identifier(token: str) -> str | None:
    if not (token[:1].isalpha() or token[:1] in ('"', "_")):
        return None
    return token.removeprefix('"').encode()[:_LONGEST_NAME].decode(errors="ignore")


def _name_at(tokens: Sequence[str], at: int) -> tuple[Name | None, int]:
    """Read the name at a place, and return it with where it ends."""
    if _at(tokens, at) == "only":
        at += 1 + (_at(tokens, at + 1) == "(")
    schema = None
    name = _identifier(_at(tokens, at))
    while name and _at(tokens, at + 1) == ".":
        schema = name
        name = _identifier(_at(tokens, at + 2))
        at = at + 2
    return (Name(schema, name) if name else None), at + 1 + (_at(tokens, at + 1) == "*")


def _outside_brackets(tokens: Sequence[str], start: int, with_brackets: bool = False) -> Iterator[int]:
    """The places of the tokens outside any brackets, to the end of the statement or of the enclosing brackets."""
    depth = 0
    for at in range(start, len(tokens)):
        depth -= tokens[at] == ")"
        if depth < 0 or tokens[at] == ";":
            return
        if not depth and (with_brackets or tokens[at] not in ("(", ")")):
            yield at
        depth += tokens[at] == "("


def _columns_set(tokens: Sequence[str], start: int) -> frozenset[str] | None:
    columns = set()
    in_list = False
    for at in _outside_brackets(tokens, start):
        if tokens[at] in ("where", "returning"):
            break
        in_list |= tokens[at] == "set"
        if in_list and tokens[at] in ("set", ","):
            if _at(tokens, at + 1) == "(" or _UNKNOWN in _at(tokens, at + 1):
                return None
            columns.add(_identifier(_at(tokens, at + 1)) or "")
    return frozenset(columns)
