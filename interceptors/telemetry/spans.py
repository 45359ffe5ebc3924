"""Turns a run's event into a span. Every id derives from the run's key, so a span sent again is the same span."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.model.base import RunEvent
from takeback.contract.text import redact, some

Attribute = str | bool | int | float | list[str]

_ALWAYS_EXPORTED = frozenset(
    {
        *("kind", "recovery", "phase", "ok", "outcome", "retry", "cause", "effectKind", "tool", "by"),
        *("actionId", "actionIds", "reverted", "redone", "failed", "handled", "checkpointId", "fromCheckpointId"),
        *("requestEventId", "messageId", "conversationId", "agent", "provider", "model", "machine", "from"),
        *("attempt", "exitCode", "launch", "restarts", "resets", "backoff"),
        *("revertedCount", "redoneCount", "failedCount", "startedAt", "endedAt", "until", "resetAt"),
        *("reversible", "attached", "forced", "gated", "inStages", "handBack", "byPerson", "resumed", "rebuilt"),
        *("queued", "autoRun"),
    }
)
"""The fields of a payload that hold only ids, names, numbers, times and fixed words. Any other may hold users' data."""
_IN_WORDS = ("tool", "message", "reason", "label", "summary", "problem", "note", "text", "evidence")
_SPAN_KINDS = {"started": "AGENT", "action": "TOOL", "compensation": "TOOL", "reapplication": "TOOL"}
_WORDS = {"restore": "rollback", "retried": "retry", "paused": "takeover", "resumed": "hand-back"}
_LISTS = {"reverted": "reverted", "failed": "stuck"}
_MILLISECOND = 10**6


@dataclass(frozen=True)
class EventSpan:
    name: str
    trace_id: int
    span_id: int
    parent_id: int | None
    link_id: int | None
    start: int
    end: int
    error: str | None
    attributes: dict[str, Attribute]


def _derive(*parts: str, size: int = 8) -> int:
    return int.from_bytes(hashlib.sha256("/".join(parts).encode()).digest()[:size]) or 1


def trace_id_of(key: str) -> int:
    return _derive(key, "trace", size=16)


def span_of(key: str, event: RunEvent, with_arguments: bool, secrets: Sequence[str] = ()) -> EventSpan:
    derive = partial(_derive, key)
    payload = _exported(event, with_arguments, secrets)
    # An outcome's id comes from its request's, so that compensations can name a parent that does not exist yet.
    span_id = derive("outcome", event.correlation_id) if event.correlation_id else derive("event", event.id)
    root_id = derive("event", f"{event.run_id}:run:1")
    request = payload.get("requestEventId")
    attributes: dict[str, Attribute] = {
        "takeback.run.id": event.run_id,
        "takeback.run.state": event.state,
        "takeback.event.id": event.id,
        "takeback.event.type": event.type,
        "takeback.event.kind": payload.get("kind") or payload.get("recovery") or event.type.rpartition(".")[2],
        "takeback.event.actor": event.actor,
    }
    if event.correlation_id:
        attributes["takeback.event.correlation_id"] = event.correlation_id
    for name, value in payload.items():
        attributes[f"takeback.event.payload.{name}"] = value
    if event.error:
        attributes["error.type"] = event.error
    # OpenInference's attributes give a dashboard an icon and a line for each.
    kind = str(attributes["takeback.event.kind"])
    attributes["openinference.span.kind"] = _SPAN_KINDS.get(kind, "CHAIN")
    attributes["input.value"] = _in_words(event, payload, kind)
    end = _nanoseconds(payload.get("endedAt") or event.at)
    start = min(end, _nanoseconds(payload.get("startedAt") or event.since or event.at))
    if event.since and start == _nanoseconds(event.since):
        start += _MILLISECOND  # Dashboards sort by it, and an outcome must come after its request.
    return EventSpan(
        name=_name_of(event, kind),
        trace_id=trace_id_of(key),
        span_id=span_id,
        parent_id=None if span_id == root_id else derive("outcome", request) if request else root_id,
        link_id=derive("event", event.correlation_id) if event.correlation_id else None,
        start=start,
        end=max(start, end),
        error=_error(event, payload),
        attributes=attributes,
    )


def _name_of(event: RunEvent, kind: str) -> str:
    """Name a span by fixed words and its tool, and never by a label, which may hold users' data."""
    if event.id.startswith(f"{event.run_id}:recovery:"):
        return event.type  # The state machine's contract has these names.
    if event.type != names.PROGRESS:
        return f"run {kind}"
    is_request = event.payload.get("phase") == "requested"
    return " ".join(filter(None, (kind, event.payload.get("tool") or event.tool, "requested" * is_request)))


def _exported(event: RunEvent, with_arguments: bool, secrets: Sequence[str]) -> Json:
    """Select the part of an event's payload that may leave the worker. All else in a span is made from it."""
    # A person writes a reason for the record, and a wait's is a fixed word. The system's may quote an error.
    has_plain_reason = event.actor == "human" or event.payload.get("kind") == "wait"
    exported = {}
    for name, value in event.payload.items():
        if value is None:
            continue
        if name in _ALWAYS_EXPORTED and not isinstance(value, dict):
            exported[name] = value
        elif with_arguments or (name == "reason" and has_plain_reason):
            exported[name] = _redacted(value, secrets)
    return exported


def _redacted(value: Any, secrets: Sequence[str]) -> Any:
    if isinstance(value, list):
        return [_redacted(item, secrets) for item in value]
    if isinstance(value, dict):
        value = json.dumps(value)
    return redact(value, secrets) if isinstance(value, str) else value


def _in_words(event: RunEvent, payload: Json, kind: str) -> str:
    """Summarize an event in a line, such as "rollback confirmed: reverted a2, a1"."""
    subject = "retry failed" if event.type == names.FAILED and event.correlation_id else _WORDS.get(kind, kind)
    head = (subject, event.run_id if kind == "started" else payload.get("phase") or payload.get("actionId"))
    details = [payload.get(name) for name in _IN_WORDS]
    details += [] if "message" in payload else [event.error]
    details += [f"{word} {some(payload[name], 10)}" for name, word in _LISTS.items() if payload.get(name)]
    said = "; ".join(str(each) for each in details if each)
    return " ".join(str(each) for each in head if each) + (f": {said}" if said else "")


def _error(event: RunEvent, payload: Json) -> str | None:
    if event.type == names.FAILED:
        return payload.get("message") or event.error or "It failed."
    if payload.get("failed"):
        return f"Stuck: {', '.join(payload['failed'][:10])}"
    return "It failed." if payload.get("ok") is False or payload.get("outcome") == "failed" else None


def _nanoseconds(at: str) -> int:
    return round(datetime.fromisoformat(at).timestamp() * 1e6) * 1000
