"""Parses JSON and TOML at a bounded cost, since a repository or an agent may have written them.

The standard parsers have no limits: `tomllib` needs memory quadratic in the parts of a dotted key, and both spend a
hundred bytes or more on each value. So a text is measured first, in one linear pass.
"""

import json
import re
from itertools import islice
from typing import Any

MOST_JSON_ITEMS = 1_000_000
MOST_SETTINGS_ITEMS = 50_000
DEEPEST = 100
MOST_KEY_PARTS = 16
LONGEST_WORD = 1000
TOO_DEEP = "it is nested too deeply"

# A string may lack its end. A pattern that failed there would be tried again from each later quote.
_JSON_ITEM = re.compile(r'(?:[^",\[{]++|"(?:[^"\\]++|\\.)*+"?)*+(?:[,\[{]|\Z)', re.DOTALL)
_TOML_STRING_OR_COMMENT = re.compile(
    r'''"""(?:[^"\\]++|\\[\s\S]|"(?!""))*+"{0,5}'''
    r"""|'''(?:[^']++|'(?!''))*+'{0,5}"""
    r"""|"(?:[^"\\\n]++|\\.)*+"?|'[^'\n]*+'?|#.*+"""
)
_LONG_DOTTED_KEY = re.compile(rf"\.(?:[\w \t-]*+\.){{{MOST_KEY_PARTS - 1}}}")
_LONG_WORD = re.compile(rf"(?<![\w-])[\w-]{{{LONGEST_WORD + 1}}}")


class OverLimit(ValueError):
    """A text is beyond a limit. The message names it, and reads on from the text's name."""


def parse_json(text: str, most_items: int = MOST_JSON_ITEMS, **options: Any) -> Any:
    """Parse as `json.loads` does. Whatever is wrong is a ValueError."""
    # Counting without regard to strings is much quicker, and nearly always enough.
    may_have_more = len(text) > most_items and sum(map(text.count, ",[{")) > most_items
    if may_have_more and next(islice(_JSON_ITEM.finditer(text), most_items + 1, None), None):
        raise OverLimit(TOO_DEEP if "[" * DEEPEST in text else f"it has more than {most_items:,} items")
    try:
        return json.loads(text, **options)
    except RecursionError:
        raise OverLimit(TOO_DEEP) from None


def parse_toml(text: str) -> dict[str, Any]:
    """Parse as `tomllib.loads` does. Whatever is wrong is a ValueError."""
    import tomllib  # A supervisor needs only JSON, and must start quickly.

    # A word takes each one's place, since a string may be a part of a dotted key.
    outline = _TOML_STRING_OR_COMMENT.sub(lambda found: "s" + "\n" * found[0].count("\n"), text)
    if found := _LONG_DOTTED_KEY.search(outline):
        raise OverLimit(f"a dotted key has more than {MOST_KEY_PARTS} parts (at line {line_of(found)})")
    if found := _LONG_WORD.search(outline):
        raise OverLimit(f"a key or a number is longer than {LONGEST_WORD:,} characters (at line {line_of(found)})")
    if sum(map(outline.count, ".=,[")) > MOST_SETTINGS_ITEMS:
        raise OverLimit(f"it has more than {MOST_SETTINGS_ITEMS:,} items")
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise OverLimit(TOO_DEEP) from None
    check_depth(document)
    return document


def check_depth(document: object) -> None:
    """Refuse a document that would overflow the stack of code that walks it."""
    level = [document]
    for _ in range(DEEPEST):
        lists = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [item for items in lists for item in items]
        if not level:
            return
    raise OverLimit(TOO_DEEP)


def without_toml_comments(text: str) -> str:
    return _TOML_STRING_OR_COMMENT.sub(lambda found: "" if found[0].startswith("#") else found[0], text)


def odd_space_at(text: str, line: int, column: int) -> str | None:
    """Name the character at which a parser has stopped, if it only looks like a space or cannot be seen at all."""
    import unicodedata

    character = text.split("\n", line)[line - 1][column - 1 : column]
    if character.isascii() or unicodedata.category(character) not in ("Zs", "Cf"):
        return None
    return f"replace the {unicodedata.name(character).lower()} with a plain space"


def line_of(found: re.Match[str]) -> int:
    return found.string.count("\n", 0, found.start()) + 1
