"""Upload a movable run to the shared store, from the machine that holds its lease."""

import json
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.policy.settings import StoreSettings
from takeback.store import machine_id
from takeback.store.blobs import pins
from takeback.store.blobs.store import Blobs, Damaged
from takeback.store.maintenance import reachability
from takeback.store.runs.local_lease import RENEW_EVERY, LeaseTerms, LocalLease
from takeback.store.runs.stored_run import StoredRun
from takeback.store.shared.bucket import Bucket, pool_of
from takeback.store.shared.configuration import bucket_of
from takeback.store.shared.lease import Lease, LeaseRecord
from takeback.store.shared.manifest import (
    GROWING,
    LOG,
    RECORDS,
    SentBlobs,
    Signature,
    chunks_of,
    roots_in_log,
    small_files,
    whole_size,
)
from takeback.store.shared.parts import BLOB, FILE, GONE, TAIL, PartItem, PartWriter
from takeback.store.system.atomic_files import read_hint, write_json
from takeback.store.system.file_locks import locked


class _EarlierUploadArrived(Exception):
    """An earlier upload, which had seemed to fail, has arrived after all."""


def terms_of(bucket: Bucket, record: LeaseRecord) -> LeaseTerms:
    return LeaseTerms(
        bucket.url, bucket.endpoint, bucket.region, bucket.pool, record.length, record.epoch, record.token
    )


def withheld_by(run: StoredRun) -> tuple[type[bytes], ...]:
    """Return the kinds of reference whose blobs stay on this machine. Only a watched folder needs its link targets."""
    is_traced = run.spec.settings.watch == "processes"
    return (reachability.OutsideRef, reachability.LinkTargetRef)[: 1 + is_traced]


def is_behind(run: StoredRun, record: LeaseRecord) -> bool:
    """Whether the shared store has more of the run than this home, as after a restore from a backup."""
    lacks_log = LOG in record.sizes and whole_size(run.log.path) < record.sizes[LOG]
    return lacks_log or LocalLease(run.folder).has_missed(record.newest_part)


@contextmanager
def renewing(lease: Lease, token: str, length: float) -> Iterator[None]:
    """Renew the lease in a thread, so that nobody takes the run in the middle of long work.

    That work's own uploads tell if it was not enough.
    """
    done = threading.Event()

    def renew() -> None:
        while not done.wait(length * RENEW_EVERY):
            with suppress(TakebackError):
                lease.renew(token)

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        done.set()
        renewer.join()  # A renewal that landed later would make the next taker wait anew.


class SharedRun:
    def __init__(self, run: StoredRun, bucket: Bucket, terms: LeaseTerms) -> None:
        self._run = run
        self.terms = terms
        self.lease = Lease(bucket, run.key)
        self.local_lease = LocalLease(run.folder)
        self._sent = SentBlobs(self.local_lease.folder)

    @classmethod
    def create(cls, run: StoredRun, settings: StoreSettings) -> Self:
        bucket = bucket_of(settings)
        spec = run.spec
        bucket.probe()
        holder = machine_id.describe(run.home, spec.workspace)
        record = LeaseRecord(spec.run_id, spec.workspace, spec.lease, 0, os.urandom(16).hex(), holder)
        made = cls(run, bucket, terms_of(bucket, record))
        if not made.lease.take(record, None):
            raise TakebackError(names.STORE_UNREACHABLE, f"{bucket.url} did not take the new run's lease.")
        made.local_lease.begin(made.terms)
        return made

    @classmethod
    def of(cls, run: StoredRun) -> Self:
        terms = LocalLease(run.folder).terms
        assert terms
        # A worker may have been started with no access of its own.
        environment = os.environ if _opens(terms, os.environ) else run.spec.environment
        timeout = min(max(terms.lease * RENEW_EVERY, 2.0), 10.0)
        return cls(run, Bucket(terms.url, terms.endpoint, terms.region, environment, timeout), terms)

    def renew(self) -> None:
        self.lease.renew(self.terms.token, self._unless_behind)

    def _unless_behind(self, record: LeaseRecord) -> LeaseRecord:
        if is_behind(self._run, record):
            raise TakebackError(names.MOVED_AWAY, "The shared store has more of the run than this machine has.")
        return record

    def purge(self) -> None:
        self.lease.purge()

    def upload(self, files: str | None = None, also: Path | None = None) -> None:
        """Upload all that is new, as one step. With nothing new it needs no network.

        `files` is a snapshot that was taken after the last write of a revert. Without one, the records of a revert that
        is under way stay behind, apart from the one named by `also`.
        """
        with locked(self.local_lease.folder / "upload.lock"):
            while True:
                with suppress(_EarlierUploadArrived):
                    return self._upload(files, also)

    def note_all_uploaded(self, record: LeaseRecord, blobs: list[bytes]) -> None:
        """Note that the shared store has all of a run that has just been downloaded."""
        self._sent.note_all(blobs)
        self._note(record.sizes, dict(small_files(self._run.folder)), record.newest_part)

    def _upload(self, files: str | None, also: Path | None) -> None:
        folder = self._run.folder
        known = read_hint(self.local_lease.progress) or {"sizes": {}, "files": {}}
        # The log first: whatever it refers to is there by then.
        sizes = {name: whole_size(folder / name) for name in GROWING}
        small = dict(small_files(folder))
        if not files and self.local_lease.reverting.exists():
            small = {name: it for name, it in small.items() if not name.startswith(RECORDS) or folder / name == also}
            small = {name: it for name, it in known["files"].items() if name.startswith(RECORDS)} | small
        if not files and (sizes, small) == (known["sizes"], known["files"]):
            return
        base = self._unless_behind(self.lease.own(self.terms.token)[0])
        self.local_lease.note_up_to_date()
        parts = PartWriter(self.lease, self.terms.epoch, base.newest_part)
        roots: list[bytes] = [reachability.Ref.fromhex(files)] if files else []
        record = self._add_tails(parts, base, sizes, roots)
        self._add_small_files(parts, small, known["files"], roots)
        self._add_blobs(parts, roots)
        parts.flush()
        holder = machine_id.describe(self._run.home, record.workspace)
        self._commit(
            base, replace(record, newest_part=parts.newest, files=files or record.files, holder=holder), parts.written
        )
        self._note(sizes, small, parts.newest)

    def _add_tails(
        self, parts: PartWriter, record: LeaseRecord, sizes: dict[str, int], roots: list[bytes]
    ) -> LeaseRecord:
        for name, size in sizes.items():
            for offset, data in chunks_of(self._run.folder / name, record.sizes.get(name, 0), size):
                parts.add(PartItem(TAIL, name, offset, data))
                if name == LOG:
                    roots += roots_in_log(data)
                    record = _after_batches(record, data)
                elif name == pins.FILE_NAME:
                    roots += reachability.pinned_in(data.splitlines(keepends=True))
        return replace(record, sizes={name: max(size, record.sizes.get(name, 0)) for name, size in sizes.items()})

    def _add_small_files(
        self, parts: PartWriter, small: dict[str, Signature], known: dict[str, Signature], roots: list[bytes]
    ) -> None:
        for name in known.keys() - small.keys():
            parts.add(PartItem(GONE, name))
        for name in (name for name, signature in small.items() if known.get(name) != signature):
            with suppress(FileNotFoundError):
                data = (self._run.folder / name).read_bytes()
                parts.add(PartItem(FILE, name, data=data))
                roots += reachability.roots_of(data)

    def _add_blobs(self, parts: PartWriter, roots: list[bytes]) -> None:
        """Add the blobs below these roots that have not been sent.

        What is damaged here is missing there, and is named when something needs it.
        """
        self._sent.begin()
        # A `Blobs` holds garbage collection up, but nothing else can keep what it is about to read.
        with Blobs(self._run.home) as blobs:
            needed = reachability.walk(blobs, roots, self._sent, lambda _: None, withheld_by(self._run))
            for digest in filter(self._sent.is_unsent, needed):
                with suppress(Damaged):
                    parts.add(PartItem(BLOB, data=blobs.get(bytes(digest))))

    def _commit(self, base: LeaseRecord, record: LeaseRecord, written: list[str]) -> None:
        def point_at_it(current: LeaseRecord) -> LeaseRecord:
            if current.newest_part not in (base.newest_part, record.newest_part):
                raise _EarlierUploadArrived
            return record

        try:
            self.lease.renew(self.terms.token, point_at_it)
        except TakebackError as error:
            if error.code == names.MOVED_AWAY and self.lease.read() is None:  # It was closed, and purged.
                for name in written:
                    self.lease.bucket.delete(name)
            raise

    def _note(self, sizes: dict[str, int], small: dict[str, Signature], part: str | None) -> None:
        self.local_lease.note_uploaded(sizes[LOG])
        self._sent.commit()
        write_json(self.local_lease.progress, {"sizes": sizes, "files": small, "part": part}, durable=False)


def _opens(terms: LeaseTerms, environment: Mapping[str, str]) -> bool:
    with suppress(TakebackError):
        return pool_of(terms.url, environment) == terms.pool
    return False


def _after_batches(record: LeaseRecord, lines: bytes) -> LeaseRecord:
    """Bring a record up to date with new lines of the log.

    Whenever a state has another snapshot or baseline, the files have just been looked at.
    """
    for line in lines.splitlines():
        state = json.loads(line.partition(b" ")[2])["head"]
        snapshots = [state.get("snapshot"), state.get("baseline")]
        files = (snapshots != record.snapshots and (snapshots[0] or snapshots[1])) or record.files
        record = replace(record, files=files, snapshots=snapshots, identity=state.get("workspace_identity"))
    return record
