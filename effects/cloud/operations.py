"""What is known of each call. One that is neither a read nor in `INVERSES` is irreversible."""

import re
from typing import Any

from takeback.effects.cloud.buckets import Bucket, Part, Upload
from takeback.effects.cloud.call import Called
from takeback.effects.cloud.instances import Instances
from takeback.effects.cloud.objects import Objects
from takeback.effects.cloud.queues import Queue, Sent
from takeback.effects.cloud.settings_change import ADJUSTMENTS, Adjusted

INVERSES: dict[tuple[str, str], type[Called]] = {
    ("s3", "CreateBucket"): Bucket,
    ("s3", "PutObject"): Objects,
    ("s3", "CopyObject"): Objects,
    ("s3", "DeleteObject"): Objects,
    ("s3", "DeleteObjects"): Objects,
    ("s3", "CreateMultipartUpload"): Upload,
    ("s3", "UploadPart"): Part,
    ("s3", "UploadPartCopy"): Part,
    ("s3", "AbortMultipartUpload"): Part,
    ("s3", "CompleteMultipartUpload"): Objects,
    ("sqs", "CreateQueue"): Queue,
    ("sqs", "SendMessage"): Sent,
    ("sqs", "SendMessageBatch"): Sent,
    ("ec2", "RunInstances"): Instances,
    **dict.fromkeys(ADJUSTMENTS, Adjusted),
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
    return bool(named or operation._operation_model.get("readonly"))
