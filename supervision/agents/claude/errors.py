"""Classify Claude Code's errors, by the fields of their envelopes."""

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


def kind_of(envelope: dict[str, Any]) -> TroubleKind:
    """Classify an error by its fields. Its text is never read, since that may quote anything."""
    for field in _NAMING_FIELDS:
        if kind := _BY_NAME.get(str(envelope.get(field))):
            return kind
    status = envelope.get("api_error_status") or envelope.get("error_status")
    return _BY_STATUS.get(status, "crash") if isinstance(status, int) else "crash"


def brief(text: str) -> str:
    """Shorten an error's text, and drop what differs between two requests that fail alike."""
    return re.sub(r"\breq_\w+", "req_…", " ".join(text[: 4 * _LONGEST].split()))[:_LONGEST]
