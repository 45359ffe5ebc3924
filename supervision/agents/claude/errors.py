"""What Claude Code's error envelopes mean."""

import re
from typing import Any

from takeback.contract.names import TroubleKind

_LONGEST = 300
_BY_NAME: dict[str, TroubleKind] = {
    "resume_target_not_found": "gone",
    "prompt_too_long": "context",
    "blocking_limit": "context",
    "usage_limit_reached": "limit",
    "rate_limit": "limit",
    "overloaded": "limit",
    "overloaded_error": "limit",
    "authentication_failed": "login",
    "no_credential": "login",
    "billing_error": "login",
}
_NAMING_FIELDS = ("startup_failure_reason", "terminal_reason", "api_error", "error", "api_error_type")
_BY_STATUS: dict[int, TroubleKind] = {
    401: "login",
    402: "login",
    403: "login",
    413: "context",
    429: "limit",
    503: "limit",
    529: "limit",
}
_BY_OPENING: dict[TroubleKind, str] = {
    "gone": r"No conversation found with session ID",
    "limit": r"(You.ve (hit|reached) your|Claude (AI )?usage|5-hour|Session|Weekly|Opus|Sonnet)[\w -]{0,30} limit\b"
    r"|You.re out of extra usage|(API Error: )?(Repeated 529|Overloaded|Rate limit reached)",
    "context": r"Prompt is too long|Input is too long|Context limit reached|API Error: 400 .*prompt is too long",
    "login": r"Invalid API key|Not logged in|OAuth token (has )?(expired|revoked)|Credit balance is too low",
}
"""Older versions have only the text. It must open so, since an error may go on to quote anything."""
_STATUS_IN_TEXT = re.compile(r"API Error:? (?:Request rejected )?\(?(\d{3})\b")


def kind_of(envelope: dict[str, Any], text: str = "") -> TroubleKind:
    """`text` is the error's own, never the model's."""
    for field in _NAMING_FIELDS:
        if kind := _BY_NAME.get(str(envelope.get(field))):
            return kind
    in_text = _STATUS_IN_TEXT.match(text)
    status = envelope.get("api_error_status") or envelope.get("error_status") or (in_text and int(in_text[1]))
    if isinstance(status, int) and status in _BY_STATUS:
        return _BY_STATUS[status]
    return next((kind for kind, opening in _BY_OPENING.items() if re.match(opening, text)), "crash")


def brief(text: str) -> str:
    """Without what differs between two requests that fail alike."""
    return re.sub(r"\breq_\w+", "req_…", " ".join(text[: 4 * _LONGEST].split()))[:_LONGEST]
