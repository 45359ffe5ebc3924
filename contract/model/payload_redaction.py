"""Redacting what is about to enter a history. Temporal keeps a payload as it was sent, so the sender has to do it."""

from collections.abc import Sequence
from typing import Any

from takeback.contract.json_type import Json
from takeback.contract.text import LABEL_LIMIT, MESSAGE_LIMIT, clean, redact

_REQUEST_LIMITS = {"reason": MESSAGE_LIMIT, "label": LABEL_LIMIT, "to": LABEL_LIMIT, "by": LABEL_LIMIT}
_PROSE_IN_A_LOG = frozenset(
    {"label", "text", "message", "reason", "summary", "irreversible", "evidence", "leftovers", "permissions"}
)


def has_free_text(fields: Json) -> bool:
    """Whether it is worth gathering the known secrets for a request."""
    return any(fields.get(name) for name in ("reason", "label", "to"))


def redacted_request(fields: Json, secrets: Sequence[str] = ()) -> Json:
    """A request's fields, with no secret in those that a person words freely.

    A hand-back's `result` and a message's `text` stay as they are, because the workflow or the agent needs them.
    """
    return {
        name: clean(value, _REQUEST_LIMITS[name], secrets)
        if name in _REQUEST_LIMITS and isinstance(value, str)
        else value
        for name, value in fields.items()
    }


def redacted_entries(value: Any, secrets: Sequence[str], name: str = "") -> Any:
    """Batches of a run's log, or any part of them, with no secret in their prose."""
    if isinstance(value, dict):
        return {key: redacted_entries(item, secrets, key) for key, item in value.items()}
    if isinstance(value, list):
        return [redacted_entries(item, secrets, name) for item in value]
    return redact(value, secrets) if isinstance(value, str) and name in _PROSE_IN_A_LOG else value
