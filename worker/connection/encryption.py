"""Encrypting what goes into Temporal: every payload, and the messages and stack traces of failures."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from datetime import timedelta
from functools import cache

from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure
from temporalio.client import Client
from temporalio.converter import (
    ActivitySerializationContext,
    DataConverter,
    DefaultFailureConverter,
    FailureConverter,
    PayloadCodec,
    PayloadConverter,
    SerializationContext,
    WithSerializationContext,
    WorkflowSerializationContext,
)
from temporalio.service import RPCError

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.extras import needing
from takeback.worker.connection.keys import Keys

_KEY_ID = "encryption-key-id"
_RECIPIENT = "encrypted-for"
_NONCE_SIZE = 12
_RUNS_TO_TRY = 20
_TIMEOUT = timedelta(seconds=5)
_HIDDEN = "Encoded failure"
_KEY_ERRORS = ("missing_key", "wrong_key", "damaged_payload")
_RETRY_PREFIXES = (f"takeback: the run is {names.MOVING}", "[TMPRL1101]")
"""These stay readable, so that a client knows to ask again. A failed query brings it no more than the message."""


def recipient(workflow_id: str | None, activity_type: str | None = None) -> bytes:
    """Whom a payload is meant for. It is encrypted with the payload, so that a copy is of no use elsewhere."""
    return json.dumps([workflow_id, activity_type]).encode()


class Encryption(PayloadCodec, WithSerializationContext):
    """Encrypts payloads with AES-GCM.

    What is plain is read as it is: an old history, or a signal from Temporal's own CLI.
    """

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self.encrypts = keys.writing is not None
        self._recipient = b""
        self._ciphers = {}
        if keys.by_id:
            feature = "The encryption key" if keys.required_since is None else "The key that protects this server"
            with needing("encryption", feature):
                from cryptography.hazmat.primitives.ciphers.aead import AESGCM

            self._ciphers = {id: AESGCM(key) for id, key in keys.by_id.items()}

    def with_context(self, context: SerializationContext) -> "Encryption":
        if self._keys.required_since is None:
            return self
        bound = copy(self)
        if isinstance(context, ActivitySerializationContext):
            bound._recipient = recipient(context.workflow_id, context.activity_type)
        elif isinstance(context, WorkflowSerializationContext):
            bound._recipient = recipient(context.workflow_id)
        return bound

    def recipient_of(self, payload: Payload) -> bytes | None:
        """Whom a payload was encrypted for. None unless one of the keys has encrypted it."""
        with suppress(TakebackError):
            self._decrypt(payload)
            return payload.metadata.get(_RECIPIENT, b"") if _is_ours(payload) else None
        return None

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        key_id = self._keys.writing
        return [self._encrypt(payload, key_id) for payload in payloads] if key_id else list(payloads)

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [self._decrypt(payload) if _is_ours(payload) else payload for payload in payloads]

    def _encrypt(self, payload: Payload, key_id: str) -> Payload:
        nonce = os.urandom(_NONCE_SIZE)
        ciphertext = self._ciphers[key_id].encrypt(nonce, payload.SerializeToString(), self._recipient)
        metadata = {"encoding": names.ENCRYPTED_ENCODING, _KEY_ID: key_id.encode()}
        if self._recipient:
            metadata[_RECIPIENT] = self._recipient
        return Payload(metadata=metadata, data=nonce + ciphertext)

    def _decrypt(self, payload: Payload) -> Payload:
        key_id = payload.metadata.get(_KEY_ID, b"").decode(errors="replace")
        if key_id not in self._ciphers:
            raise self._keys.lacking(key_id, "A run's data is")
        from cryptography.exceptions import InvalidTag

        try:
            meant_for = payload.metadata.get(_RECIPIENT)
            plain = self._ciphers[key_id].decrypt(nonce_of(payload), payload.data[_NONCE_SIZE:], meant_for)
        except (InvalidTag, ValueError):
            reason = f"A payload was changed after it was encrypted with the key {key_id}."
            raise TakebackError("damaged_payload", reason) from None
        return Payload.FromString(plain)


class _Layered(PayloadCodec, WithSerializationContext):
    """Encryption around the user's own codec, which sees plain payloads since it may compress them."""

    def __init__(self, inner: PayloadCodec, outer: Encryption) -> None:
        self._inner, self._outer = inner, outer

    def with_context(self, context: SerializationContext) -> "_Layered":
        inner = self._inner.with_context(context) if isinstance(self._inner, WithSerializationContext) else self._inner
        return _Layered(inner, self._outer.with_context(context))

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return await self._outer.encode(await self._inner.encode(payloads))

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return await self._inner.decode(await self._outer.decode(payloads))


@cache
def _hiding(base: type[DefaultFailureConverter]) -> type[FailureConverter]:
    """A subclass of the failure converter that puts messages and stack traces into an encrypted payload."""

    def to_failure(self: DefaultFailureConverter, error: BaseException, convert: PayloadConverter, to: Failure) -> None:
        base.to_failure(self, error, convert, to)
        if isinstance(error, TakebackError) and error.code in _KEY_ERRORS:
            return  # Whoever must read this one may have no key.
        while True:
            if to.message != _HIDDEN or not to.HasField("encoded_attributes"):
                hidden = {"message": to.message, "stack_trace": to.stack_trace}
                to.encoded_attributes.CopyFrom(convert.to_payloads([hidden])[0])
                prefix = next((prefix for prefix in _RETRY_PREFIXES if to.message.startswith(prefix)), _HIDDEN)
                to.message, to.stack_trace = prefix, ""
            if not to.HasField("cause"):
                return
            to = to.cause

    return type(base.__name__, (base,), {"to_failure": to_failure})


async def check_namespace(client: Client, keys: Keys) -> None:
    """Raise if these keys can read none of the namespace's newest open runs.

    Workers share their namespace's tasks, so such a worker must not join.
    """
    query = f"WorkflowType = '{names.RUN_WORKFLOW}' AND ExecutionStatus = 'Running'"
    lacking = None
    with suppress(RPCError):
        async for run in client.list_workflows(query, limit=_RUNS_TO_TRY, page_size=_RUNS_TO_TRY, rpc_timeout=_TIMEOUT):
            if not (fields := run.raw_info.memo.fields.values()):
                continue
            used = {each.metadata.get(_KEY_ID, b"").decode(errors="replace") for each in fields if _is_ours(each)}
            if not (lacking := used - keys.by_id.keys()):
                return
    if lacking:
        raise keys.lacking(min(lacking), f"The runs of the namespace {client.namespace} are")


def nonce_of(payload: Payload) -> bytes:
    return payload.data[:_NONCE_SIZE]


def _is_ours(payload: Payload) -> bool:
    return payload.metadata.get("encoding") == names.ENCRYPTED_ENCODING


def is_encrypted(converter: DataConverter) -> bool:
    return isinstance(converter.payload_codec, Encryption | _Layered)


def encodes(converter: DataConverter) -> bool:
    """Whether a codec changes what is written. Keys that are only there to read older payloads do not."""
    codec = converter.payload_codec
    return codec.encrypts if isinstance(codec, Encryption) else codec is not None


def encrypted(converter: DataConverter, keys: Keys) -> DataConverter:
    """The converter with encryption added.

    With no keys, it only refuses what is encrypted, which a workflow would otherwise take for malformed.
    """
    if is_encrypted(converter):
        return converter
    ours, theirs = Encryption(keys), converter.payload_codec
    failures = converter.failure_converter_class
    if keys.writing and issubclass(failures, DefaultFailureConverter):
        failures = _hiding(failures)
    return replace(
        converter, payload_codec=_Layered(theirs, ours) if theirs else ours, failure_converter_class=failures
    )
