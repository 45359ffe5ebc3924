"""Handling SQL as the server prints it, which is not always as it would read it back."""

import re

QUOTED = r"""'(?:[^']|'')*'|"[^"]*\""""
# The server prints a varchar's `IN ('a', 'b')`, and `BETWEEN … AND …`, in ways that it would read back differently.
_BETWEEN = re.compile(r"(?<=\()\(\((\w+) >= ([\w.]+)\) AND \(\1 <= ([\w.]+)\)\)(?= AND )")
_VARCHAR_LIST = re.compile(r"\((ARRAY\[(?:'(?:[^']|'')*'::character varying(?:, )?)+\])\)::text\[\]")
_BRACKETS = re.compile(rf"({QUOTED})|[()]")


def as_written(statement: str) -> str:
    """Rewrite a printed statement so that the server, once it has run it, prints the same again."""
    return _BETWEEN.sub(r"\1 BETWEEN \2 AND \3", _VARCHAR_LIST.sub(r"\1", statement))


def same_sql(one: str, other: str) -> bool:
    """Whether two printed statements mean the same.

    The server drops the brackets in `(a AND b) AND c` when it reads back what it printed.
    """
    return one == other or (" AND " in one and _BRACKETS.sub(r"\1", one) == _BRACKETS.sub(r"\1", other))


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def split(statements: str) -> list[str]:
    """Split statements that have no dollar quotes or comments."""
    return [each.strip() for each in re.findall(rf"(?:{QUOTED}|[^;])+", statements) if each.strip()]
