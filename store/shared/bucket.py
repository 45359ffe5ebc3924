"""Read and write objects in S3, each encrypted and authenticated with the team's key."""

import base64
import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from blake3 import blake3

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.extras import needing
from takeback.contract.text import clean

with needing("cloud"):
    import botocore.session
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

SHORTEST_KEY = 32
_SALT = 32
_NONCE = bytes(12)
"""Each object has a key of its own."""
_CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_CONFLICTS = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")


class Conflict(Exception):
    """The object is not as a conditional write expected it."""


def pool_of(url: str, environment: Mapping[str, str]) -> str:
    """Name the task queue of the workers that share this store.

    Only workers that have the same store and the same key can take each other's runs.
    """
    return f"takeback-store-{blake3(url.encode(), key=_key_in(environment, 'queue')).hexdigest(8)}"


def _key_in(environment: Mapping[str, str], purpose: str) -> bytes:
    secret = environment.get(names.STORE_KEY_VARIABLE, "").strip()
    if len(secret) < SHORTEST_KEY:
        reason = (
            f"The shared store needs {names.STORE_KEY_VARIABLE}: one secret of at least {SHORTEST_KEY} characters, "
            "the same on every machine. `openssl rand -hex 32` makes one."
        )
        raise TakebackError("no_store_key", reason)
    return blake3(os.fsencode(secret), derive_key_context=f"takeback shared store 1: {purpose}").digest()


class Bucket:
    def __init__(
        self, url: str, endpoint: str | None, region: str | None, environment: Mapping[str, str], timeout: float = 10.0
    ) -> None:
        self.url = url
        self.endpoint = endpoint
        self.region = region
        self.pool = pool_of(url, environment)
        self._key = _key_in(environment, "objects")
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = prefix and f"{prefix}/"
        credentials = tuple(environment.get(name) for name in _CREDENTIALS)
        with self._as_takeback_errors():
            self._s3 = _client(endpoint, region, environment.get("AWS_PROFILE"), credentials, timeout)

    def get(self, name: str) -> tuple[bytes, str] | None:
        """Return an object's contents and its ETag, or None if it does not exist."""
        with self._as_takeback_errors():
            try:
                found = self._s3.get_object(Bucket=self._bucket, Key=self._prefix + name)
            except ClientError as error:
                if _code(error) == "NoSuchKey":
                    return None
                raise
            encrypted = found["Body"].read()
        try:
            return self._cipher(encrypted[:_SALT]).decrypt(_NONCE, encrypted[_SALT:], name.encode()), found["ETag"]
        except InvalidTag:
            reason = f"{self.url}/{name} is damaged, or was not written with this {names.STORE_KEY_VARIABLE}."
            raise TakebackError("store_damaged", reason) from None

    def put(self, name: str, data: bytes, *, replacing: str | None = None, new: bool = False) -> str:
        """Write an object, and return its ETag, which is another at every write."""
        salt = os.urandom(_SALT)
        encrypted = salt + self._cipher(salt).encrypt(_NONCE, data, name.encode())
        condition = {"IfMatch": replacing} if replacing else {"IfNoneMatch": "*"} if new else {}
        # Without a checksum, some servers store an empty object when the writer dies before it has sent the body.
        body = {
            "Body": encrypted,
            "ContentMD5": base64.b64encode(hashlib.md5(encrypted, usedforsecurity=False).digest()).decode(),
        }
        with self._as_takeback_errors():
            try:
                written = self._s3.put_object(Bucket=self._bucket, Key=self._prefix + name, **body, **condition)
            except ClientError as error:
                if condition and _code(error) in _CONFLICTS:
                    raise Conflict from None
                raise
        return str(written["ETag"])

    def delete(self, name: str) -> None:
        with self._as_takeback_errors():
            self._s3.delete_object(Bucket=self._bucket, Key=self._prefix + name)

    def names_under(self, folder: str) -> list[str]:
        with self._as_takeback_errors():
            pages = self._s3.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=self._prefix + folder
            )
            return [each["Key"].removeprefix(self._prefix) for page in pages for each in page.get("Contents", ())]

    def probe(self) -> None:
        """Check that the server honours conditional writes.

        Some servers take a condition and ignore it. On such a one, two machines could both hold a lease.
        """
        name = f"probes/{os.urandom(16).hex()}"
        outdated = self.put(name, b"")
        try:
            current = self.put(name, b"")
            is_sound = not self._takes(name, new=True) and not self._takes(name, replacing=outdated)
            is_sound = is_sound and self._takes(name, replacing=current)
        finally:
            self.delete(name)
        if not is_sound:
            reason = f"{self.url} does not honour If-Match and If-None-Match on writes, so it cannot keep a lease."
            raise TakebackError("store_unsafe", reason)

    def _takes(self, name: str, *, replacing: str | None = None, new: bool = False) -> bool:
        try:
            self.put(name, b"", replacing=replacing, new=new)
        except Conflict:
            return False
        return True

    def _cipher(self, salt: bytes) -> AESGCM:
        return AESGCM(blake3(salt, key=self._key).digest())

    @contextmanager
    def _as_takeback_errors(self) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError, ValueError) as error:
            reason = f"The shared store {self.url} cannot be used: {clean(str(error), 250)}"
            raise TakebackError(names.STORE_UNREACHABLE, reason) from None


def _code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))


@lru_cache(16)
def _client(
    endpoint: str | None, region: str | None, profile: str | None, credentials: tuple[str | None, ...], timeout: float
) -> Any:
    config = Config(
        connect_timeout=timeout,
        read_timeout=timeout,
        retries={"total_max_attempts": 2, "mode": "standard"},
        s3={"addressing_style": "path"} if endpoint else None,
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        max_pool_connections=64,
    )
    keys = dict(zip(map(str.lower, _CREDENTIALS), credentials, strict=True))
    session = botocore.session.Session(profile=profile)
    return session.create_client("s3", region_name=region, endpoint_url=endpoint, config=config, **keys)
