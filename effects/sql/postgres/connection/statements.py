"""Splitting SQL into statements, and classifying them.

A mistake here can refuse one, but cannot hide a change: the server is asked at the end.
"""

import re
import string
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Literal

Kind = Literal["rows", "schema", "quiet", "begin", "commit", "rollback", "rewind", "beyond"]

_TOKEN = re.compile(
    r"""\s+ | --[^\n]* | (?P<comment>/\*)
    | (?P<string>[eE]'(?:[^'\\]|\\.|'')*' | '(?:[^']|'')*')
    | (?P<tag>\$(?:[^\W\d]\w*)?\$) (?P<body>.*?) (?P=tag)
    | "(?P<quoted>(?:[^"]|"")*)" | (?P<word>[^\W\d][\w$]*) | (?P<sign>.)""",
    re.VERBOSE | re.DOTALL,
)
_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
"""The server folds no other letters."""
_COMMENT_MARK = re.compile(r"/\*|\*/")
_PLAIN = re.compile(r"\s*(?:insert|update|delete|merge)\b", re.IGNORECASE)
_ROWS = {
    *("select", "insert", "update", "delete", "merge", "with", "values", "table", "copy", "explain", "execute", "("),
    *("declare", "fetch", "move", "close"),
}
_QUIET = {
    *("set", "reset", "show", "lock", "savepoint", "release", "prepare", "deallocate", "discard", "listen"),
    *("unlisten", "notify", "vacuum", "analyze", "analyse", "checkpoint", "reindex", "load", ""),
}
_SERVER_WIDE = {"database", "role", "user", "group", "tablespace", "system", "subscription", "parameter"}


@dataclass(frozen=True)
class PostgresStatement:
    text: str
    kind: Kind
    words: tuple[str, ...] = ()
    """Keywords and names, also of the code that it runs."""
    why: str | None = None
    """Why one that is `beyond` a transaction of this database cannot be inverted."""

    def has(self, *words: str) -> bool:
        return any(word in self.words for word in words)


def split(text: str) -> tuple[PostgresStatement, ...]:
    if len(text) <= 4096:
        return _remembered(text)
    if _PLAIN.match(text) and ";" not in text.rstrip("; \n"):
        return (PostgresStatement(text, "rows", tuple(tokens_of(text[:400]))),)
    return _split(text)


def can_run_together(statements: tuple[PostgresStatement, ...]) -> bool:
    """Whether the statements of one string may be sent as it is. Otherwise each has to be captured by itself."""
    return len(statements) == 1 or all(each.kind == "rows" for each in statements)


def as_one(statements: tuple[PostgresStatement, ...]) -> PostgresStatement:
    """Join statements that are sent together."""
    first = statements[0]
    return first if len(statements) == 1 else replace(first, text="".join(each.text for each in statements))


def _split(text: str) -> tuple[PostgresStatement, ...]:
    found = []
    start = 0
    depth = 0
    blocks = 0
    words: list[str] = []
    for word, end in _tokens(text):
        if word == ";" and depth <= 0 and not blocks:
            found += [_classify(text[start:end], words)] if words else []
            start = end
            words = []
            continue
        depth += (word == "(") - (word == ")")
        # The body of BEGIN ATOMIC … END has semicolons, and may have CASE … END.
        blocks += (word == "atomic" and words[-1:] == ["begin"]) or (word == "case" and blocks > 0)
        blocks -= word == "end" and blocks > 0
        words.append(word)
    return (*found, _classify(text[start:], words)) if words or not found else tuple(found)


_remembered = lru_cache(512)(_split)


def tokens_of(text: str) -> list[str]:
    return [token for token, _ in _tokens(text)]


def _tokens(text: str) -> Iterator[tuple[str, int]]:
    """Yield each token with where it ends, words in lower case.

    A name keeps its opening quote, and so does a string.
    """
    at = 0
    while match := _TOKEN.match(text, at):
        at = match.end()
        if match["comment"]:
            depth = 1
            while depth and (mark := _COMMENT_MARK.search(text, at)):
                depth = depth + (1 if mark[0] == "/*" else -1)
                at = mark.end()
        elif match["quoted"] is not None:
            yield '"' + match["quoted"].replace('""', '"'), at
        elif match["string"] or match["tag"]:
            yield "'" + (match["body"] or (match["string"] or "").partition("'")[2][:-1].replace("''", "'")), at
        elif match["word"] or match["sign"]:
            yield match[0].translate(_LOWER), at


def _flat(tokens: list[str], into_strings: bool) -> Iterator[str]:
    for token in tokens:
        if not token.startswith("'"):
            yield token.removeprefix('"')
        elif into_strings:
            yield from _flat(tokens_of(token[1:]), into_strings)


def _classify(text: str, tokens: list[str]) -> PostgresStatement:
    first = tokens[0] if tokens else ""
    why = _beyond(first, tokens)
    return PostgresStatement(text, "beyond" if why else _kind(first, tokens), tuple(_flat(tokens, first == "do")), why)


def _kind(first: str, tokens: list[str]) -> Kind:
    if first in ("begin", "start"):
        return "begin"
    if first in ("commit", "end"):
        return "commit"
    if first in ("rollback", "abort"):
        return "rewind" if "to" in tokens[:3] else "rollback"
    if first in _ROWS:
        makes_table = any(word == "into" and before not in ("insert", "merge") for before, word in pairwise(tokens))
        return "schema" if makes_table or "setval" in tokens or "create" in tokens else "rows"
    return "quiet" if first in _QUIET else "schema"


def _beyond(first: str, tokens: list[str]) -> str | None:
    second = tokens[1] if len(tokens) > 1 else ""
    if first in ("create", "alter", "drop") and second in _SERVER_WIDE:
        return f"{first.upper()} {second.upper()} changes the server, beyond this database's tables."
    if first in ("grant", "revoke", "comment"):
        on = tokens[tokens.index("on") + 1 :][:1] if "on" in tokens else ["role"]
        if _SERVER_WIDE.intersection(on) or on in (["foreign"], ["language"]):
            return f"{first.upper()} of that kind changes the server, beyond this database's tables."
    if first == "reassign" or (first, second) == ("drop", "owned"):
        return f"{first.upper()} OWNED reaches beyond this database's tables."
    if first == "refresh":
        return "the rows of a materialized view cannot be put back."
    if first in ("create", "drop", "alter") and "concurrently" in (*tokens[:4], *tokens[-2:]):
        return "CONCURRENTLY runs outside a transaction. Without that word, it can be taken back."
    ends_prepared = first in ("commit", "rollback") and second == "prepared"
    if (first, second) == ("prepare", "transaction") or ends_prepared:
        return "a two-phase commit is decided elsewhere."
    if first == "copy":
        for word, target in pairwise(tokens):
            is_to_a_file = word == "to" and target.startswith("'")
            runs_a_program = word in ("to", "from") and target == "program"
            if is_to_a_file or runs_a_program:
                return "COPY with a program, or to a file, acts on the server's machine."
    return None
