"""Who asked a run for what, read from its events."""

from collections.abc import Sequence
from itertools import islice

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.model.base import Event

_BY_EVENT_TYPE: dict[str, names.Command] = {
    names.PAUSED: "takeover",
    names.RESUMED: "hand_back",
    names.CANCELLED: "cancel",
    names.RETRIED: "retry",
}
_BY_KIND: dict[object, names.Command] = {
    "undo": "undo",
    "restore": "rollback",
    "redo": "redo",
    "resume": "resume",
    "approve": "approve",
    "reject": "reject",
    "message": "message",
    "checkpoint": "checkpoint",
    "close": "close",
}


def requests_in(events: Sequence[Event], most: int | None = None) -> list[Json]:
    """The newest requests that people and the agent have made, oldest first."""
    found = filter(None, map(_request_of, reversed(events)))
    return list(islice(found, most))[::-1]


def _request_of(event: Event) -> Json | None:
    is_somebodys_request = event.actor != "system" and not event.correlation_id
    if not (is_somebodys_request and (command := _command_of(event))):
        return None
    payload = event.payload
    request = {
        "id": event.id,
        "at": event.at,
        "command": names.spelling(command),
        "actor": event.actor,
        "by": payload.get("by"),
        "reason": payload.get("reason"),
        "forced": bool(payload.get("forced")),
    }
    if command == "message":
        request |= {key: payload.get(key) for key in ("text", "autoRun", "question")}
    if command in ("approve", "reject"):
        request["actions"] = payload["actionIds"]
    return request


def _command_of(event: Event) -> names.Command | None:
    if event.type != names.PROGRESS:
        return _BY_EVENT_TYPE.get(event.type)
    payload = event.payload
    # A checkpoint that the command line wrote straight to the run's log has only its confirmation.
    if payload.get("phase") == "requested" or "by" in payload:
        return _BY_KIND.get(payload.get("recovery") or payload.get("kind"))
    return None
