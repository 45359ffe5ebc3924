"""Serializes users' values and errors as text that can be kept in a run's state, by their own payload converter."""

import base64
import json
from contextlib import suppress
from typing import Any

from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure
from temporalio.common import RawValue
from temporalio.converter import DefaultFailureConverter, PayloadConverter

from takeback.contract.plugin.step_log import Stored

_JSON, _NULL = b"json/plain", b"binary/null"
_OPAQUE = "$payload"


def serialize(value: object, converter: PayloadConverter | None = None) -> Stored:
    if value is None:
        return "null"
    if type(value) in (str, int, bool):  # Most arguments are, and a converter takes ten times as long.
        return json.dumps(value)
    payload = (converter or workflow.payload_converter()).to_payload(value)
    if len(payload.metadata) == 1 and payload.metadata.get("encoding") == _JSON:
        return payload.data.decode()
    return "!" + base64.b64encode(payload.SerializeToString()).decode()


def raw(stored: Stored) -> RawValue:
    if stored == "null":
        return RawValue(Payload(metadata={"encoding": _NULL}))
    if stored.startswith("!"):
        return RawValue(Payload.FromString(base64.b64decode(stored[1:])))
    return RawValue(Payload(metadata={"encoding": _JSON}, data=stored.encode()))


def deserialize(stored: Stored | None, hint: Any = None, converter: PayloadConverter | None = None) -> Any:
    return (converter or workflow.payload_converter()).from_payload(raw(stored or "null").payload, hint)


def deserialize_leniently(stored: Stored | None, hint: Any, converter: PayloadConverter | None = None) -> Any:
    """Deserialize, and fall back to plain data if the type no longer fits.

    A compensation may well cope with plain data, and cannot cope with an error.
    """
    with suppress(Exception):
        return deserialize(stored, hint, converter)
    return deserialize(stored, None, converter)


def to_json(stored: Stored | None) -> Any:
    """Turn a stored value into JSON, so that it is readable in a history. Any other payload is wrapped."""
    return {_OPAQUE: stored[1:]} if stored and stored.startswith("!") else json.loads(stored or "null")


def from_json(value: Any) -> Stored:
    is_opaque = isinstance(value, dict) and value.keys() == {_OPAQUE}
    return f"!{value[_OPAQUE]}" if is_opaque else json.dumps(value)


def serialize_error(error: BaseException) -> str:
    failure = Failure()
    DefaultFailureConverter().to_failure(error, workflow.payload_converter(), failure)
    return base64.b64encode(failure.SerializeToString()).decode()


def deserialize_error(stored: str) -> BaseException:
    failure = Failure.FromString(base64.b64decode(stored))
    return DefaultFailureConverter().from_failure(failure, workflow.payload_converter())


def header(value: object) -> Payload:
    """Encode a header as plain JSON, whatever the user's converter is.

    No codec sees a header, so no user data may go in.
    """
    payload = Payload(data=json.dumps(value).encode())
    payload.metadata["encoding"] = _JSON  # As an argument, a mapping costs several times as much in the sandbox.
    return payload


def from_header(payload: Payload | None) -> Any:
    return json.loads(payload.data) if payload else None
