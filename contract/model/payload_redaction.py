"""Redacts what is about to enter a history. Temporal keeps a payload as it was sent, so the sender has to do it."""

from collections.abc import Sequence
from typing import Any

from takeback.contract.json_type import Json
from takeback.contract.text import LABEL_LIMIT, MESSAGE_LIMIT, REDACTED, clean, redact

_MATCHED_EXACTLY = ("requestId", "ifFailure", "ifQuestion", "paths")
_LABELS = ("by", "label", "to", "action", "kind", "id")
_FREE_TEXT = ("text", "reason", "label", "to", "result")
_NEEDED_AS_TYPED = ("text", "result")
_PROSE_IN_A_LOG = frozenset(
    {"label", "text", "message", "reason", "summary", "irreversible", "evidence", "leftovers", "permissions", "hosts"}
)


def has_free_text(fields: Json, keep: Sequence[str] = _NEEDED_AS_TYPED) -> bool:
    """Whether a request has text that a person typed, so that it is worth gathering the known secrets."""
    return any(fields.get(name) for name in _FREE_TEXT if name not in keep)


def redacted_request(fields: Json, secrets: Sequence[str] = (), keep: Sequence[str] = _NEEDED_AS_TYPED) -> Json:
    """Return a request's fields with their secrets redacted, except for those to `keep`.

    By default it keeps a message's `text` and a hand-back's `result`, which the agent or the workflow may need as they
    were typed. Only the client that sends the request can tell whether it does.
    """
    return {
        name: value
        if name in keep or name in _MATCHED_EXACTLY
        else _cleaned(value, LABEL_LIMIT if name in _LABELS else MESSAGE_LIMIT, secrets)
        for name, value in fields.items()
    }


def _cleaned(value: Any, limit: int, secrets: Sequence[str]) -> Any:
    """A field with each text in it cleaned. A misspelt field is refused, but only after it is in the history."""
    if isinstance(value, str):
        return clean(value, limit, secrets)
    if isinstance(value, list):
        return [_cleaned(item, limit, secrets) for item in value]
    if isinstance(value, dict):
        return {key: _cleaned_entry(key, item, limit, secrets) for key, item in value.items()}
    return value


def _cleaned_entry(key: str, value: Any, limit: int, secrets: Sequence[str]) -> Any:
    """Redact one value of an object. Its key may tell that it is a secret."""
    cleaned = _cleaned(value, limit, secrets)
    assignment = f"{key}={cleaned}"
    is_secret = isinstance(cleaned, str | int) and redact(assignment) != assignment
    return REDACTED if is_secret else cleaned


def redacted_entries(value: Any, secrets: Sequence[str], name: str = "") -> Any:
    """Batches of a run's log, or any part of them, with no secret in their prose."""
    if isinstance(value, dict):
        return {key: redacted_entries(item, secrets, key) for key, item in value.items()}
    if isinstance(value, list):
        return [redacted_entries(item, secrets, name) for item in value]
    return redact(value, secrets) if isinstance(value, str) and name in _PROSE_IN_A_LOG else value
