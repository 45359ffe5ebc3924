"""JSON as agents allow it in their settings: with comments, and with commas before closing brackets."""

import re
from typing import Any

from takeback.contract.bounded_parsing import MOST_SETTINGS_ITEMS, OverLimit, check_depth, parse_json
from takeback.contract.errors import TakebackError

# What lacks its end is kept whole, for the parser to refuse. A match that failed would be tried again further on.
_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_COMMENT = re.compile(rf"//[^\n]*|/\*.*?\*/|({_STRING}|/\*.*)", re.DOTALL)
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[}}\]])", re.DOTALL)


def settings_in(text: str, source: object, most_items: int = MOST_SETTINGS_ITEMS) -> dict[str, Any]:
    for pattern in (_COMMENT, _LAST_COMMA):
        text = pattern.sub(lambda found: found[1] or re.sub(".", " ", found[0]), text)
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
