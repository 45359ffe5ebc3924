"""A step's arguments as the person who is to approve it gets them."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from takeback.contract.json_type import Json
from takeback.contract.plugin.step_log import Stored
from takeback.contract.secrets.names import is_ambiguous, is_secret_name
from takeback.contract.text import REDACTED, redact, size_text
from takeback.workflows.sdk.payloads import raw

LONGEST_ARGUMENT = 20_000
LONGEST_IN_ALL = 500_000
"""Characters, so that a status fits in the answer to a query."""


def with_arguments(approvals: list[Json], by_id: Mapping[str, Mapping[str, Stored]]) -> list[Json]:
    """Add its `arguments` to each, and as `cut` the names of those of which only the start is given, as text."""
    room = LONGEST_IN_ALL
    shown = []
    for approval in approvals:
        arguments, cut = {}, []
        for name, stored in by_id.get(approval["id"], {}).items():
            value = _readable(stored)
            text = json.dumps(value, ensure_ascii=False)
            if len(text) > (limit := min(room, LONGEST_ARGUMENT)):
                value = text[:limit] + "…"
                cut.append(name)
            room -= min(len(text), limit)
            arguments[name] = _without_secrets(name, value)
        shown.append({**approval, "arguments": arguments, "cut": cut})
    return shown


def _readable(stored: Stored) -> Any:
    data = raw(stored).payload.data if stored.startswith("!") else stored.encode()
    with suppress(ValueError):
        return json.loads(data, parse_constant=str)
    with suppress(ValueError):
        return data.decode()
    return f"[{size_text(len(data))} of binary data]"


def _without_secrets(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_secrets(key, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_secrets(name, item) for item in value]
    if isinstance(value, str):
        # An argument that is only called `key` says what the step acts on.
        return REDACTED if value and is_secret_name(name) and not is_ambiguous(name) else redact(value)
    return value
