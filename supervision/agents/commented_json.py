"""JSON as agents allow it in their settings: with comments, and with commas before closing brackets."""

import json
import re
from typing import Any

from takeback.contract.errors import TakebackError

_STRING = r'("(?:[^"\\]|\\.)*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*[}}\]])")


def settings_in(text: str, source: object) -> dict[str, Any]:
    for pattern in (_COMMENT, _LAST_COMMA):
        text = pattern.sub(lambda found: found[1] or re.sub(".", " ", found[0]), text)
    try:
        settings = json.loads(text.strip("\ufeff") if text.strip() else "{}")
    except ValueError as error:
        raise TakebackError("bad_arguments", f"{source} is not valid JSON: {error}") from None
    if not isinstance(settings, dict):
        raise TakebackError("bad_arguments", f"{source} is not a JSON object")
    return settings
