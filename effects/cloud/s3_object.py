"""Reading one S3 object, copying it into the store, and writing it back."""

import hashlib
import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

from botocore.exceptions import ClientError
from pydantic import BaseModel

from takeback.effects.cloud.call import code_of
from takeback.effects.cloud.failures import may_pass
from takeback.effects.cloud.settings_conflicts import SettingDigests, digest_of
from takeback.store.blobs.store import Blobs
from takeback.store.snapshots.chunks import CHUNK, file_entry, stored_chunks
from takeback.store.snapshots.trees import FILE, Entry

_HEADERS = (
    *("CacheControl", "ContentDisposition", "ContentEncoding", "ContentLanguage", "ContentType", "Metadata"),
    *("WebsiteRedirectLocation", "StorageClass"),
)
_ENCRYPTION = ("ServerSideEncryption", "SSEKMSKeyId", "BucketKeyEnabled")
_GRANTS = {
    "FULL_CONTROL": "GrantFullControl",
    "READ": "GrantRead",
    "READ_ACP": "GrantReadACP",
    "WRITE_ACP": "GrantWriteACP",
}
_NO_SUCH_FEATURE = ("NotImplemented", "501", "MethodNotAllowed", "AccessControlListNotSupported", "NoSuchTagSet")
_GRANTEES = (("ID", "id"), ("URI", "uri"), ("EmailAddress", "emailAddress"))


class ObjectState(BaseModel):
    """What an object looked like at one moment, without its contents."""

    etag: str | None = None
    """None where there is no object."""
    version: str | None = None
    """With no object, that of the delete marker."""
    size: int = 0
    attributes: str = ""
    """A digest of its metadata and tags."""
    settings: SettingDigests = {}
    """Its grants, encryption and storage class."""
    unread: Sequence[str] = ()
    """What it may have that could not be read."""

    @property
    def lasting_version(self) -> str | None:
        """Its version, if a later write leaves that in the bucket."""
        return None if self.version == "null" else self.version

    @property
    def state(self) -> str:
        return f"{self.etag} {self.lasting_version} {self.attributes}"

    @property
    def comparable(self) -> SettingDigests:
        """The parts of it that a call can change without writing the object again."""
        return {"state": self.state} | {name: it for name, it in self.settings.items() if name == "grants"}


class StoredObject(BaseModel):
    """The blobs that hold an object's contents and its settings."""

    contents: str
    settings: str


@dataclass(frozen=True)
class S3Object:
    client: Any
    bucket: str
    key: str

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}"

    def look(self, version: str | None = None, grants: bool = False) -> ObjectState:
        return self._look(version, grants)[0]

    def keep(self, seen: ObjectState, blobs: Blobs, version: str | None = None) -> StoredObject:
        """Stream the object into the store, and add its grants to `seen`. The caller commits."""
        now, settings = self._look(version, grants=True)
        seen.settings, seen.unread = now.settings, now.unread
        entry = file_entry(self._chunks(seen, version), 0, lambda chunk: blobs.put(chunk, verify=True))
        if (entry.size, now.state) != (seen.size, seen.state):
            raise ClientError({"Error": {"Code": "PreconditionFailed"}}, "GetObject")
        return StoredObject(contents=entry.ref.hex(), settings=blobs.put_json(settings))

    def digest(self, seen: ObjectState, version: str | None = None) -> str:
        """Hash the object's contents, as `StoredObject.contents` does."""
        return file_entry(self._chunks(seen, version), 0).ref.hex()

    def write(self, size: int, kept: StoredObject, blobs: Blobs, over: ObjectState) -> None:
        """Put a stored object back, in one request, so that it is all or nothing."""
        settings = blobs.get_json(kept.settings)
        with tempfile.TemporaryFile(dir=blobs.home.store_folder("restored")) as body:
            body.writelines(stored_chunks(blobs, Entry(FILE, 0, size, bytes.fromhex(kept.contents))))
            condition = {"IfMatch": over.etag} if over.etag else {"IfNoneMatch": "*"}

            def put(**parameters: Any) -> None:
                body.seek(0)
                self.client.put_object(**self._at(), **settings, Body=body, **parameters)

            _if_supported(put, condition)

    def delete(self, now: ObjectState) -> None:
        _if_supported(lambda **condition: self.client.delete_object(**self._at(), **condition), {"IfMatch": now.etag})

    def delete_version(self, version: str) -> None:
        self.client.delete_object(**self._at(version))

    def _at(self, version: str | None = None) -> dict[str, str]:
        return {"Bucket": self.bucket, "Key": self.key, **({"VersionId": version} if version else {})}

    def _look(self, version: str | None, grants: bool) -> tuple[ObjectState, dict[str, Any]]:
        try:
            head = self.client.head_object(**self._at(version))
        except ClientError as error:
            if code_of(error) not in ("404", "NoSuchKey", "NoSuchVersion", "NoSuchBucket", "405"):
                raise
            headers = error.response["ResponseMetadata"]["HTTPHeaders"]
            return ObjectState(
                version=headers.get("x-amz-version-id") if "x-amz-delete-marker" in headers else None
            ), {}
        settings = {name: head[name] for name in _HEADERS if head.get(name)}
        settings |= {"Expires": head["Expires"].isoformat()} if head.get("Expires") else {}
        unread = (
            ["metadata"] if head.get("MissingMeta") or (head.get("ExpiresString") and not head.get("Expires")) else []
        )
        # A HEAD tells of tags only on some servers, to those who may read them, and through a recent botocore.
        if (tagging := self._read("get_object_tagging", version)) is None:
            unread.append("tags")
        elif tags := tagging.get("TagSet"):
            settings["Tagging"] = urlencode(sorted((each["Key"], each["Value"]) for each in tags), quote_via=quote)
        # A lifecycle rule may move it to another class, which is nobody's work.
        compared = json.dumps({**settings, "StorageClass": None}, sort_keys=True)
        digest = hashlib.sha256(compared.encode()).hexdigest()[:24]
        seen = ObjectState(
            etag=head["ETag"], version=head.get("VersionId"), size=head["ContentLength"], attributes=digest
        )
        seen.settings["storage class"] = head.get("StorageClass", "STANDARD")
        if encryption := {name: head[name] for name in _ENCRYPTION if head.get(name)}:
            seen.settings["encryption"] = digest_of([encryption.get(name) for name in _ENCRYPTION[:2]])
        if acl := self._acl(version) if grants else {}:
            seen.settings["grants"] = digest_of(
                sorted({(each["Permission"], _grantee(each)) for each in acl["Grants"]})
            )
            settings |= _grants(acl)
        elif acl is None and self._may_have_grants():
            unread.append("grants")
        seen.unread = unread
        return seen, settings | encryption

    def _read(self, method: str, version: str | None) -> dict[str, Any] | None:
        """Call a getter for this object.

        The result is empty where the server has no such thing, and None where it may not be read.
        """
        try:
            return dict(getattr(self.client, method)(**self._at(version)))
        except ClientError as error:
            if code_of(error) in _NO_SUCH_FEATURE:
                return {}
            if error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500 or may_pass(error):
                raise
            return None

    def _acl(self, version: str | None) -> dict[str, Any] | None:
        try:
            return self._read("get_object_acl", version)
        except ClientError as error:
            # Some servers, moto among them, fail in this way for an object that has no ACL.
            if error.response["ResponseMetadata"]["HTTPStatusCode"] == 500:
                return {}
            if may_pass(error):
                raise
            return None

    def _may_have_grants(self) -> bool:
        with suppress(ClientError):
            rules = self.client.get_bucket_ownership_controls(Bucket=self.bucket)["OwnershipControls"]["Rules"]
            return all(rule["ObjectOwnership"] != "BucketOwnerEnforced" for rule in rules)
        return True

    def _chunks(self, seen: ObjectState, version: str | None) -> Iterator[bytes]:
        with closing(self.client.get_object(**self._at(version), IfMatch=seen.etag)["Body"]) as body:
            while chunk := body.read(CHUNK):
                while len(chunk) < CHUNK and (more := body.read(CHUNK - len(chunk))):
                    chunk += more
                yield chunk


def _grants(acl: dict[str, Any]) -> dict[str, str]:
    """Turn an ACL into parameters of PutObject. The owner's own grant needs none, and most buckets refuse any."""
    grantees: dict[str, list[str]] = {}
    if any(each["Grantee"].get("ID") != acl["Owner"].get("ID", "") for each in acl["Grants"]):
        for grant in acl["Grants"]:
            if parameter := _GRANTS.get(grant["Permission"]):
                grantees.setdefault(parameter, []).append(_grantee(grant))
    return {parameter: ", ".join(named) for parameter, named in grantees.items()}


def _grantee(grant: dict[str, Any]) -> str:
    return next((f'{word}="{grant["Grantee"][name]}"' for name, word in _GRANTEES if name in grant["Grantee"]), "")


def _if_supported(request: Any, condition: dict[str, Any]) -> None:
    try:
        request(**condition)
    except ClientError as error:
        if code_of(error) != "NotImplemented":
            raise
        request()
