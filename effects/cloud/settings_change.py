"""Changes of the settings of a bucket, a queue or an object. They are irreversible, but known to be the run's."""

from contextlib import suppress
from typing import Any, Self

from takeback.effects.cloud.buckets import SETTINGS, CreatedBucket
from takeback.effects.cloud.call import FAILURES, CloudCall, CloudEffect
from takeback.effects.cloud.queues import CreatedQueue
from takeback.effects.cloud.s3_object import S3Object
from takeback.effects.cloud.settings_conflicts import OwnChanges, SettingDigests

_BUCKET_CALLS = {
    operation: name
    for name, (_, subject) in SETTINGS.items()
    for operation in (f"{verb}{subject}{end}" for verb in ("Put", "Delete") for end in ("", "Configuration"))
}
_OBJECT_CALLS = ("PutObjectAcl", "PutObjectTagging", "DeleteObjectTagging")
_QUEUE_CALLS = ("SetQueueAttributes", "TagQueue", "UntagQueue", "AddPermission", "RemovePermission")
SETTINGS_CALLS = [
    *(("s3", each) for each in (*_BUCKET_CALLS, *_OBJECT_CALLS)),
    *(("sqs", each) for each in _QUEUE_CALLS),
]


class SettingsChange(CloudEffect):
    """A call that changes a resource's settings. It is stored as any irreversible call is."""

    _before: SettingDigests = {}  # noqa: RUF012

    @classmethod
    def before(cls, call: CloudCall) -> Self:
        effect = cls.unrecoverable(call, "No inverse of this call is known.")
        with suppress(*FAILURES):
            effect._before = _read(call)[1]
        return effect

    def after(self, call: CloudCall, reply: dict[str, Any] | None) -> None:
        resource, settings = _read(call)
        OwnChanges(call.recorder, call.basics()["access"].endpoint, resource).note(self._before, settings)


def _read(call: CloudCall) -> tuple[str, SettingDigests]:
    given = call.parameters
    if call.operation in _QUEUE_CALLS:
        name = given["QueueUrl"].rpartition("/")[2]
        return f"{CreatedQueue.noun} {name}", CreatedQueue.read_settings(call.client, name)
    if call.operation in _OBJECT_CALLS:
        target = S3Object(call.client, given["Bucket"], given["Key"])
        return str(target), target.look(grants=True).comparable
    name = given["Bucket"]
    return f"{CreatedBucket.noun} {name}", CreatedBucket.read_settings(
        call.client, name, only=_BUCKET_CALLS[call.operation]
    )
