"""Reverting the creation of an S3 bucket, and the start of a multipart upload."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Self

from botocore.exceptions import ClientError

from takeback.contract.text import some
from takeback.effects.base.context import Site
from takeback.effects.base.effect import Stuck
from takeback.effects.cloud.call import CloudCall, CloudEffect, ReversibleCloudEffect, code_of, pages
from takeback.effects.cloud.failures import may_pass, unless_refused
from takeback.effects.cloud.named_resources import OWNER_TAG, CreatedResource, ResourceIdentity
from takeback.effects.cloud.settings_conflicts import SettingDigests, read_settings
from takeback.store.system.atomic_files import write_file

_MOST_NAMED = 100
SETTINGS = {
    "policy": ("get_bucket_policy", "BucketPolicy"),
    "grants": ("get_bucket_acl", "BucketAcl"),
    "tags": ("get_bucket_tagging", "BucketTagging"),
    "versioning": ("get_bucket_versioning", "BucketVersioning"),
    "lifecycle rules": ("get_bucket_lifecycle_configuration", "BucketLifecycle"),
    "CORS rules": ("get_bucket_cors", "BucketCors"),
    "website": ("get_bucket_website", "BucketWebsite"),
    "encryption": ("get_bucket_encryption", "BucketEncryption"),
    "notifications": ("get_bucket_notification_configuration", "BucketNotification"),
    "replication": ("get_bucket_replication", "BucketReplication"),
    "logging": ("get_bucket_logging", "BucketLogging"),
    "public access block": ("get_public_access_block", "PublicAccessBlock"),
    "ownership controls": ("get_bucket_ownership_controls", "BucketOwnershipControls"),
    "object lock": ("get_object_lock_configuration", "ObjectLock"),
}
"""The method that reads each, and what follows Put or Delete in the calls that change it."""


class CreatedBucket(CreatedResource):
    kind = "cloud.bucket"
    noun = "bucket"
    named_by = "Bucket"

    @classmethod
    def look(cls, client: Any, name: str) -> tuple[bool, dict[str, Any]]:
        try:
            return True, client.head_bucket(Bucket=name)
        except ClientError as error:
            if code_of(error) not in ("404", "NoSuchBucket"):
                raise
            return False, error.response

    @classmethod
    def alters(cls, parameters: dict[str, Any]) -> bool:
        return any(name.startswith(("ACL", "Grant", "Object")) for name in parameters)

    @classmethod
    def read_settings(cls, client: Any, name: str, only: str | None = None) -> SettingDigests:
        def read(method: str) -> dict[str, Any]:
            reply = getattr(client, method)(Bucket=name)
            tags = {each["Key"]: each["Value"] for each in reply.pop("TagSet", ()) if each["Key"] != OWNER_TAG}
            return tags or {field: value for field, value in reply.items() if field != "ResponseMetadata"}

        wanted = [only] if only else SETTINGS
        return read_settings({setting: partial(read, SETTINGS[setting][0]) for setting in wanted})

    def inspect(self, client: Any) -> ResourceIdentity:
        created = tags = None
        with unless_refused():
            listed = (each for page in pages(client, "list_buckets", Prefix=self.name) for each in page["Buckets"])
            created = next((each["CreationDate"].timestamp() for each in listed if each["Name"] == self.name), None)
        try:
            tags = {each["Key"]: each["Value"] for each in client.get_bucket_tagging(Bucket=self.name)["TagSet"]}
        except ClientError as error:
            if may_pass(error):
                raise
            tags = {} if code_of(error) == "NoSuchTagSet" else None
        return ResourceIdentity(created, tags)

    def set_tags(self, client: Any, tags: dict[str, str]) -> None:
        listed = [{"Key": name, "Value": value} for name, value in tags.items()]
        client.put_bucket_tagging(Bucket=self.name, Tagging={"TagSet": listed})

    def losses(self, client: Any, site: Site) -> str:
        if left := list(islice(self._contents(client, site), _MOST_NAMED)):
            names = some(dict.fromkeys(left)) if len(left) < _MOST_NAMED else f"{', '.join(left[:3])} and many more"
            raise Stuck(f"The bucket {self.name} holds objects that this revert does not remove: {names}.")
        return "with its settings"

    def destroy(self, client: Any, site: Site) -> None:
        try:
            client.delete_bucket(Bucket=self.name)
        except ClientError as error:
            if code_of(error) != "NoSuchBucket":
                raise

    def _contents(self, client: Any, site: Site) -> Iterator[str]:
        removed = self.previewed(site, "removed")
        for page in pages(client, "list_object_versions", Bucket=self.name):
            for each in (*page.get("Versions", ()), *page.get("DeleteMarkers", ())):
                if not removed.get((self.name, each["Key"], each.get("VersionId") or "null")):
                    yield each["Key"]
        for page in pages(client, "list_multipart_uploads", Bucket=self.name):
            for each in page.get("Uploads", ()):
                if not removed.get((self.name, each["Key"], each["UploadId"])):
                    yield f"{each['Key']} (an upload under way)"


class Upload(ReversibleCloudEffect):
    """The start of a multipart upload, which a revert aborts.

    Its completion is another action, which writes the object.
    """

    kind = "cloud.upload"

    bucket: str
    key: str
    id: str | None = None
    earlier: Sequence[str] = ()

    @classmethod
    def before(cls, call: CloudCall) -> Self:
        upload = cls(**call.basics(), bucket=call.parameters["Bucket"], key=call.parameters["Key"])
        with suppress(ClientError):
            upload.earlier = upload._open(call.client)
        return upload

    def after(self, call: CloudCall, reply: dict[str, Any] | None) -> None:
        if reply:
            self.id = reply["UploadId"]
            write_file(_own_upload(call, reply["UploadId"]), b"")

    @property
    def resources(self) -> Sequence[Sequence[str]]:
        return [["s3", self.bucket, self.key]]

    def preview(self, client: Any, site: Site) -> Sequence[str]:
        if not self._is_open(client):
            self._check_absence(site)
            return [f"Nothing: no upload of s3://{self.bucket}/{self.key} is under way"]
        self.previewed(site, "removed")[self.bucket, self.key, self.id] = True
        return [f"Abort the upload of s3://{self.bucket}/{self.key}, and drop its parts for good"]

    def take_back(self, client: Any, site: Site) -> str | None:
        if self._is_open(client):
            client.abort_multipart_upload(Bucket=self.bucket, Key=self.key, UploadId=self.id)
            if self._is_open(client):
                raise Stuck(f"The upload of s3://{self.bucket}/{self.key} was aborted, but is still there.")
        else:
            self._check_absence(site)
        return None

    def _check_absence(self, site: Site) -> None:
        if self.id is None:  # One that began has most often been completed.
            self.check_absence(site)

    def _is_open(self, client: Any) -> bool:
        found = self._open(client)
        if self.id is None and set(found) - set(self.earlier):
            raise Stuck(
                f"Its reply was lost, so the open upload of s3://{self.bucket}/{self.key} may be someone else's."
            )
        return self.id in found

    def _open(self, client: Any) -> list[str]:
        try:
            listed = pages(client, "list_multipart_uploads", Bucket=self.bucket, Prefix=self.key)
            return [each["UploadId"] for page in listed for each in page.get("Uploads", ()) if each["Key"] == self.key]
        except ClientError as error:
            if code_of(error) != "NoSuchBucket":
                raise
            return []


class UploadPart(CloudEffect):
    """A call within a multipart upload. It needs no action of its own if that upload is journaled."""

    @classmethod
    def before(cls, call: CloudCall) -> Any:
        if _own_upload(call, call.parameters["UploadId"]).exists():
            return None
        return CloudEffect.unrecoverable(call, "It is part of an upload that began elsewhere.")


def _own_upload(call: CloudCall, id: str) -> Path:
    return call.recorder.folder / "effects" / f"upload-{hashlib.sha256(id.encode()).hexdigest()[:32]}"
