"""Read JSON as agents allow it in their settings: with comments, and with commas before closing brackets."""

import re
from collections.abc import Iterator
from typing import Any

from takeback.contract.bounded_parsing import MOST_SETTINGS_ITEMS, OverLimit, check_depth, parse_json
from takeback.contract.errors import TakebackError

# A string or a comment that lacks its end is one token, for the parser to refuse. A match that failed would be tried
# again further on, which takes quadratic time.
_TOKEN = re.compile(
    r"""(?P<comment> //[^\n]* | /\*.*?\*/ ) | /\*.* | "(?:[^"\\]++|\\.)*+"? | [{}\[\],:] | [^\s\ufeff{}\[\],:"/]++""",
    re.DOTALL | re.VERBOSE,
)


def tokens_in(text: str) -> Iterator[re.Match[str]]:
    """Split a text into comments, strings, punctuation and bare values, without the space between them."""
    return _TOKEN.finditer(text)


def is_comment(token: re.Match[str]) -> bool:
    return token.lastgroup == "comment"


def settings_in(text: str, source: object, most_items: int = MOST_SETTINGS_ITEMS) -> dict[str, Any]:
    """Parse an agent's settings. An error names their `source`."""
    text = _as_strict_json(text)
    try:
        settings = parse_json(text.strip("\ufeff") if text.strip() else "{}", most_items)
        check_depth(settings)
    except OverLimit as error:
        raise TakebackError("bad_arguments", f"{source} is beyond what settings may be: {error}") from None
    except ValueError as error:
        raise TakebackError("bad_arguments", f"{source} is not valid JSON: {error}") from None
    if not isinstance(settings, dict):
        raise TakebackError("bad_arguments", f"{source} is not a JSON object")
    return settings


def _as_strict_json(text: str) -> str:
    """Overwrite comments and trailing commas with spaces, so that the parser's errors keep their line and column."""
    unwanted, comma = [], None
    for token in tokens_in(text):
        if is_comment(token):
            unwanted.append(token.span())
            continue
        if comma and token[0] in ("}", "]"):
            unwanted.append(comma)
        comma = token.span() if token[0] == "," else None
    parts, position = [], 0
    for start, end in sorted(unwanted):
        parts += [text[position:start], re.sub(".", " ", text[start:end])]
        position = end
    return "".join(parts) + text[position:]
