"""Open the bucket that the `[store]` table names. Importing this module needs no extra."""

import os
from typing import TYPE_CHECKING

from takeback.contract.errors import TakebackError
from takeback.contract.policy.settings import StoreSettings
from takeback.store.policy_files import load_store_settings

if TYPE_CHECKING:
    from takeback.store.shared.bucket import Bucket


def bucket_of(settings: StoreSettings) -> "Bucket":
    settings.require("url", "endpoint", "region")
    if not settings.url:
        reason = 'A movable run needs a shared store. Set url = "s3://BUCKET/PREFIX" under [store] in your own policy.'
        raise TakebackError("not_movable", reason)
    from takeback.store.shared.bucket import Bucket

    return Bucket(settings.url, settings.endpoint, settings.region, os.environ)


def own_bucket() -> "Bucket | None":
    """Open the bucket of this user's settings, if any.

    A worker takes runs only from the store that its own settings name, never from one that a history names.
    """
    settings = load_store_settings()
    settings.require("url")
    return bucket_of(settings) if settings.url else None


def check_reachable() -> None:
    if bucket := own_bucket():
        bucket.names_under("probes/")
