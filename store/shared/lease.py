"""A movable run's lease: the one object that says which machine has the run, and which uploads count.

Both change by the same conditional write, so a machine that has lost the lease can add nothing.
"""

import json
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.store.shared.bucket import Bucket, Conflict

FORMAT = 2
_TRIES = 8


@dataclass(frozen=True)
class LeaseRecord:
    run_id: str
    workspace: str
    length: float
    epoch: int
    token: str
    holder: dict[str, Any]
    """As `machine_id.describe` gives it."""
    renewed_at: float = 0
    """By the holder's clock, so it means something only on that host."""
    newest_part: str | None = None
    sizes: dict[str, int] = field(default_factory=dict)
    """Of the files that only grow."""
    files: str | None = None
    """The snapshot that fits what has been uploaded."""
    snapshots: list[str | None] = field(default_factory=list)
    identity: str | None = None
    """The `snapshot`, `baseline` and `workspace_identity` of the uploaded log's state."""
    format: int = FORMAT


class Lease:
    def __init__(self, bucket: Bucket, key: str) -> None:
        self.bucket = bucket
        self.folder = f"runs/{key}/"
        self._name = f"{self.folder}lease"
        self._last_seen: tuple[LeaseRecord, str] | None = None

    def read(self) -> tuple[LeaseRecord, str] | None:
        """Return the lease's record and its ETag, or None if there is none."""
        if (found := self.bucket.get(self._name)) is None:
            return None
        stored = json.loads(found[0])
        if stored["format"] not in (1, FORMAT):
            reason = f"This run is in the shared store in format {stored['format']}. Upgrade takeback on this machine."
            raise TakebackError("store_format", reason)
        return LeaseRecord(**{each.name: stored[each.name] for each in fields(LeaseRecord)}), found[1]

    def write(self, record: LeaseRecord, replacing: str | None) -> None:
        """Write the lease. Raises `Conflict` unless it has that ETag or, with None, does not exist."""
        record = replace(record, renewed_at=time.time(), format=FORMAT)
        etag = self.bucket.put(self._name, json.dumps(asdict(record)).encode(), replacing=replacing, new=not replacing)
        self._last_seen = record, etag

    def take(self, record: LeaseRecord, replacing: str | None) -> bool:
        try:
            self.write(record, replacing)
        except Conflict:
            # The reply to a first try may have been lost.
            return (found := self.read()) is not None and found[0].token == record.token
        return True

    def own(self, token: str) -> tuple[LeaseRecord, str]:
        found = self.read()
        if found is None:
            raise TakebackError(names.MOVED_AWAY, f"The run is no longer in the shared store {self.bucket.url}.")
        if found[0].token != token:
            raise TakebackError(names.MOVED_AWAY, f"The run has been taken by a worker on {found[0].holder['name']}.")
        self._last_seen = found
        return found

    def renew(self, token: str, change: Callable[[LeaseRecord], LeaseRecord] = lambda same: same) -> None:
        """Write the lease again, with a change.

        The holder's own processes may write at the same time, and need no lock for that.
        """
        for _ in range(_TRIES):
            record, etag = self._last_seen or self.own(token)
            try:
                return self.write(change(record), etag)
            except Conflict:
                self._last_seen = None
        raise TakebackError(names.STORE_UNREACHABLE, f"{self.bucket.url} keeps refusing to renew the run's lease.")

    def purge(self) -> None:
        """Delete the run from the shared store.

        The lease goes first, so that no half of a run can be taken, and its holder stops.
        """
        self.bucket.delete(self._name)
        for name in self.bucket.names_under(self.folder):
            self.bucket.delete(name)
