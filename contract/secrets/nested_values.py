"""The values within what a secret's name opens: a statement, a bracket or an indented block."""

import re
from collections.abc import Iterator
from functools import cache

from takeback.contract.secrets.names import is_reference

Span = tuple[int, int]

compiled = cache(re.compile)
"""Patterns are compiled at their first use, because most commands never meet a secret."""

LITERAL = r"""(?x: [bruf]? (?:
    \"\"\"[\s\S]{0,4096}?\"\"\" | '''[\s\S]{0,4096}?'''
  | \\"[^"\n]*+"? | "(?:\\.|[^"\\\n])*+"? | '(?:''|[^'\n])*+'? | `[^`\n]*+`
))"""
NO_VALUE = r"(?i)(?:true|false|none|null|nil|undefined|yes|no|str|string|bytes|int|bool|boolean|\[redacted\])[,;:)}]*"
_PIECE = rf"""(?x)
    \[redacted\] | (?P<literal> (?<!\w) {LITERAL} ) | (?P<opening> [(\[{{] ) | (?P<closing> [)\]}}] )
  | \\\r?\n | \n [ \t]{{0,80}}+ (?: \|\| | \?\? ) | (?: \|\| | \?\? ) \s{{1,80}}+ | (?<!\S) \#[ ] [^\n]*+
  | (?P<end> [\n,;] ) | (?P<space> [ \t]++ ) | (?P<word> [^\s,;:"'`\\()\[\]{{}}]++ )
"""
_LOOKUP = r"(?i)(?:[\w)\]]\[|(?:env|get|fetch|config|var|variable|property|pop|open|code|header|value)\(\s*)\Z"
_KEY_ENDS = r"[ ]?(?::\s|:[\"'\[{\d\\]|=>)"
_ITEM = r"""(?m)^[ \t+-]*+(?:["']?[\w./-]++["']?:(?:[ \t]++|(?=\r?$)))?+(?!#)([^\r\n]*+)"""
_LONGEST_STATEMENT = 16_000
_LONGEST_INDENT = 200


def statement_values(
    text: str, start: int, ends_at_space: bool = False, is_data: bool = False
) -> tuple[list[Span], int]:
    """The strings of the statement that goes on at `start`, and where it ends. In data, values need no quotes.

    The keys of a map are left out, and so are names that are looked up, as in `os.environ["NAME"]`.
    """
    spans: list[Span] = []
    depth = 0
    limit = start + _LONGEST_STATEMENT
    for piece in compiled(_PIECE).finditer(text, start, limit):
        kind = piece.lastgroup
        depth += (kind == "opening") - (kind == "closing")
        is_end = kind == "end" or (kind == "space" and ends_at_space)
        if depth < 0 or (depth == 0 and is_end):
            return spans, piece.start()
        is_value = kind == "literal" or (kind == "word" and is_data and depth > 0)
        if is_value and _is_value(piece[0]) and not _is_name(text, piece, depth):
            spans.append(piece.span())
    return spans, limit


def _is_name(text: str, piece: re.Match[str], depth: int) -> bool:
    if depth == 0:
        return False
    if compiled(_KEY_ENDS).match(text, piece.end()) and not line_before(text, piece.start()).endswith("? "):
        return True
    is_looked_up = compiled(_LOOKUP).search(text, max(0, piece.start() - 24), piece.start())
    return bool(is_looked_up and compiled(r"[A-Z\d_]+|[A-Za-z_./-]+8?").fullmatch(piece[0].strip("\\\"'`")))


def _is_value(text: str) -> bool:
    value = text.strip("\\\"'` ")
    return any(map(str.isalnum, value)) and not is_reference(value) and not compiled(NO_VALUE).fullmatch(value)


def line_before(text: str, position: int) -> str:
    return text[max(0, position - _LONGEST_INDENT) : position].rpartition("\n")[2]


def indented_block(text: str, name_start: int, start: int) -> Span:
    """The lines from `start` that are indented further than a name, or are items of a list beneath it."""
    depth = len(line_before(text, name_start))
    lines = rf"(?:(?:[ +-][ \t]{{{depth},}}+|[ ]{{{depth}}}-[ ])[^\n]*+\n?|\r?\n)*+"
    block = compiled(lines).match(text, start)
    return block.span() if block else (start, start)


def block_values(text: str, block: Span) -> Iterator[Span]:
    """The values in a block of YAML, without their keys."""
    return (item.span(1) for item in compiled(_ITEM).finditer(text, *block) if _is_value(item[1]))
