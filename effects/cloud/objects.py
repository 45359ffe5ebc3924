"""Journaling the calls that write or delete S3 objects, with what they replace."""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

from takeback.contract.errors import TakebackError
from takeback.contract.text import size_text, some
from takeback.effects.base.context import Site
from takeback.effects.base.effect import Stuck, Unavailable
from takeback.effects.cloud.call import FAILURES, CloudCall, NoWayBack, ReversibleCloudEffect, describe_error, remedy
from takeback.effects.cloud.failures import may_pass
from takeback.effects.cloud.object_change import ObjectChange, ObjectReverter
from takeback.effects.cloud.s3_object import ObjectState, S3Object
from takeback.effects.cloud.settings_conflicts import digest_of
from takeback.store.blobs.store import Blobs
from takeback.store.snapshots.chunks import CHUNK
from takeback.store.system.atomic_files import write_file

_GIVES_MORE = re.compile("Tagging|ACL|Grant.*|Expires")


class ObjectsEffect(ReversibleCloudEffect):
    kind = "cloud.objects"

    bucket: str
    changes: list[ObjectChange]

    @classmethod
    def before(cls, call: CloudCall) -> Self:
        given = call.parameters
        if "SSECustomerKey" in given:
            raise NoWayBack("It is encrypted with the caller's own key.")
        targets = given["Delete"]["Objects"] if call.operation == "DeleteObjects" else [given]
        deletes = call.operation.startswith("Delete")
        size_left = call.max_size
        changes = []
        with Blobs(call.recorder.home) as blobs:
            for key, version in dict.fromkeys((each["Key"], each.get("VersionId")) for each in targets):
                changes.append(change := ObjectChange(key=key, deletes=deletes))
                try:
                    if version:
                        raise NoWayBack("A version that is deleted by its id cannot be put back.")
                    size_left -= _prepare(change, S3Object(call.client, given["Bucket"], key), blobs, size_left, call)
                except NoWayBack as why:
                    change.why_not = str(why)
                except FAILURES as error:
                    change.why_not = f"It could not be read first: {describe_error(error)}."
            blobs.commit()
        effect = cls(**call.basics(), bucket=given["Bucket"], changes=changes)
        if not deletes:
            changes[0].expected = _expected_etag(call)
        elif call.operation == "DeleteObjects":
            effect.title = call.recorder.clean(f"{effect.title}: {some(each.key for each in changes)}")
        return effect

    def after(self, call: CloudCall, reply: dict[str, Any] | None) -> None:
        if reply is None:
            return
        refused = {each["Key"] for each in reply.get("Errors", ())}
        self.changes = [each for each in self.changes if each.key not in refused]
        markers = {each["Key"]: each.get("DeleteMarkerVersionId") for each in reply.get("Deleted", ())}
        for change in self.changes:
            version = markers.get(change.key) or reply.get("VersionId")
            change.retried = bool(reply["ResponseMetadata"].get("RetryAttempts"))
            if not change.deletes:
                change.expected = reply.get("CopyObjectResult", reply).get("ETag")
            with suppress(*FAILURES):
                if change.deletes and version:
                    change.after = ObjectState(version=version)
                elif not change.why_not:
                    target = S3Object(call.client, self.bucket, change.key)
                    if (now := target.look(grants=True)).lasting_version and version and now.version != version:
                        now = target.look(version, grants=True)
                    change.after = now if now.etag == change.expected else None
                    if change.after and now.unread and _is_plain_put(call):
                        write_file(_plain_mark(call, target, now), b"")
        self.changes = [each for each in self.changes if each.why_not or each.before.etag or each.after != each.before]

    @property
    def is_empty(self) -> bool:
        return not self.changes

    @property
    def irreversible(self) -> str | None:
        return self.changes[0].why_not if self.changes and all(each.why_not for each in self.changes) else None

    @property
    def resources(self) -> Sequence[Sequence[str]]:
        return [["s3", self.bucket, change.key] for change in self.changes]

    def describe(self, site: Site) -> Iterable[str]:
        yield f"{self.title} (in {self.access.region}, at {self.access.endpoint})"
        for change in self.changes:
            place = f"s3://{self.bucket}/{change.key}"
            for sign, seen in ("-", change.before), ("+", change.after):
                if seen and seen.etag:
                    yield f"{sign} {place} ({size_text(seen.size)}, ETag {seen.etag})"
            if change.why_not:
                yield f"{place} is irreversible. {change.why_not}"
            elif change.after is None:
                yield f"{place}: what the call left is not known."

    def preview(self, client: Any, site: Site) -> Sequence[str]:
        states = self.previewed(site, "objects")
        removed = self.previewed(site, "removed")
        return self._each(client, site, lambda reverter: reverter.preview(states, removed))

    def take_back(self, client: Any, site: Site) -> str | None:
        return some(self._each(client, site, ObjectReverter.revert), separator=" ") or None

    def _each(self, client: Any, site: Site, act: Callable[[ObjectReverter], str | None]) -> list[str]:
        """Preview or revert each object, and return the notes. One object that is stuck stops no other."""
        lines = []
        problems = []
        hint = ""
        passing = []
        for change in self.changes:
            target = S3Object(client, self.bucket, change.key)
            try:
                lines.append(act(ObjectReverter(change, target, site, self.access.endpoint, self.check_absence)))
            except (Stuck, TakebackError, client.exceptions.ClientError) as problem:
                problems.append(f"{target}: {problem}")
                hint = hint or remedy(problem)
                passing += [] if change.why_not else [may_pass(problem)]
        if problems:
            others = " The call's other objects are not held up." if lines else ""
            failure = Unavailable if passing and all(passing) else Stuck
            raise failure(some(problems, separator=" ") + others + hint)
        return [line for line in lines if line]


def _prepare(change: ObjectChange, target: S3Object, blobs: Blobs, size_left: int, call: CloudCall) -> int:
    """Read the object, and store a copy unless the bucket keeps a version. Returns how many bytes it has stored."""
    before = change.before = target.look()

    def versioning() -> str | None:
        with suppress(*FAILURES):
            return call.client.get_bucket_versioning(Bucket=target.bucket).get("Status")  # type: ignore[no-any-return]
        return None

    if before.lasting_version or before.size > size_left:
        status = versioning()
        if status == "Enabled":
            before.version = before.version or ("null" if before.etag else None)
            return 0
        with suppress(*FAILURES):
            writes_null_version = status == "Suspended" and before.lasting_version
            if writes_null_version and target.look("null").etag:
                raise NoWayBack("Versioning is suspended, so it destroys an older version, whose id is null.")
    if before.etag is None:
        return 0
    if before.size > size_left:
        limit = f"{size_text(call.max_size)} a call (max_size of cloud.track)"
        raise NoWayBack(f"What it replaces has {size_text(before.size)}, and no more is kept than {limit}.")
    change.kept = target.keep(before, blobs)
    if before.unread and _plain_mark(call, target, before).exists():
        before.unread = ()
    return before.size


def _is_plain_put(call: CloudCall) -> bool:
    return call.operation == "PutObject" and not any(map(_GIVES_MORE.fullmatch, call.parameters))


def _plain_mark(call: CloudCall, target: S3Object, seen: ObjectState) -> Path:
    """The file which says that the run wrote this object with no tags or grants, so that they need not be read."""
    name = digest_of([call.client.meta.endpoint_url, str(target), seen.state])
    return call.recorder.folder / "effects" / f"plain-{name}"


def _expected_etag(call: CloudCall) -> str | None:
    """Work out the object's future ETag, to know it by if the reply is lost."""
    given = call.parameters
    digest = hashlib.md5(usedforsecurity=False)
    with suppress(*FAILURES, AttributeError, KeyError, OSError, TypeError, ValueError):
        if call.operation == "CopyObject":
            return _source(call.client, given["CopySource"]).etag
        if call.operation == "CompleteMultipartUpload":
            parts = given["MultipartUpload"]["Parts"]
            digest.update(b"".join(bytes.fromhex(each["ETag"].strip('"')) for each in parts))
            return f'"{digest.hexdigest()}-{len(parts)}"'
        body = given.get("Body", b"")
        if isinstance(body, str | bytes | bytearray):
            digest.update(body.encode() if isinstance(body, str) else body)
        else:
            body.seek(start := body.tell())  # One that cannot seek must not be read.
            try:
                while chunk := body.read(CHUNK):
                    digest.update(chunk)
            finally:
                body.seek(start)
        return f'"{digest.hexdigest()}"'
    return None


def _source(client: Any, source: str | dict[str, str]) -> ObjectState:
    if isinstance(source, dict):
        return S3Object(client, source["Bucket"], source["Key"]).look(source.get("VersionId"))
    path, _, version = source.removeprefix("/").partition("?versionId=")
    return S3Object(client, *path.split("/", 1)).look(unquote(version))
