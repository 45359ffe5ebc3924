"""The table of AWS operations: which only read, and which have an inverse.

One that is neither a read nor in `INVERSES` is irreversible.
"""

import re
from typing import Any

from takeback.effects.cloud import boto_internals
from takeback.effects.cloud.buckets import CreatedBucket, Upload, UploadPart
from takeback.effects.cloud.call import CloudEffect
from takeback.effects.cloud.instances import Instances
from takeback.effects.cloud.objects import ObjectsEffect
from takeback.effects.cloud.queues import CreatedQueue, SentMessages
from takeback.effects.cloud.settings_change import SETTINGS_CALLS, SettingsChange

INVERSES: dict[tuple[str, str], type[CloudEffect]] = {
    ("s3", "CreateBucket"): CreatedBucket,
    ("s3", "PutObject"): ObjectsEffect,
    ("s3", "CopyObject"): ObjectsEffect,
    ("s3", "DeleteObject"): ObjectsEffect,
    ("s3", "DeleteObjects"): ObjectsEffect,
    ("s3", "CreateMultipartUpload"): Upload,
    ("s3", "UploadPart"): UploadPart,
    ("s3", "UploadPartCopy"): UploadPart,
    ("s3", "AbortMultipartUpload"): UploadPart,
    ("s3", "CompleteMultipartUpload"): ObjectsEffect,
    ("sqs", "CreateQueue"): CreatedQueue,
    ("sqs", "SendMessage"): SentMessages,
    ("sqs", "SendMessageBatch"): SentMessages,
    ("ec2", "RunInstances"): Instances,
    **dict.fromkeys(SETTINGS_CALLS, SettingsChange),
}
_READ = re.compile(
    r"(?:Batch|Transact|Admin)?(?:Get|List|Describe|Head|Query|Scan|Select|Search|Lookup|Filter|Estimate|Simulate|Validate)"
    r"(?![a-z])"
)
_OTHER_READS = {
    "s3": "CreateSession",
    "sqs": "ReceiveMessage",
    "sts": "Assume.*|Decode.*",
    "sso-oidc": "CreateToken",
    "signin": "CreateOAuth2Token",
    "kms": "Encrypt|Decrypt|Sign|Verify.*|Generate.*",
    "bedrock-runtime": "Converse.*|InvokeModel.*|CountTokens",
}


def is_read(service: str, operation: Any) -> bool:
    named = _READ.match(operation.name) or re.fullmatch(_OTHER_READS.get(service, ""), operation.name)
    return bool(named) or boto_internals.is_marked_read_only(operation)
