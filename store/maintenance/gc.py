"""Garbage collection: choose the closed runs to drop, and free the blobs that nothing else needs."""

import errno
import math
import time
from collections.abc import Callable, Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from takeback.contract.policy.settings import StoreSettings
from takeback.contract.text import count, size_text, some
from takeback.store.blobs import pins, usage_lock
from takeback.store.blobs.index import BlobIndex
from takeback.store.blobs.store import Blobs
from takeback.store.home import Home
from takeback.store.maintenance import leftovers, migrate_0_2, sweep
from takeback.store.maintenance.marks import Marks
from takeback.store.maintenance.owners import RUNS, STEPS, BlobOwner, OwnerStatus, owners, size_of, statuses
from takeback.store.maintenance.reachability import roots_of
from takeback.store.runs.cleanup_lock import cleaning
from takeback.store.runs.closed_marker import note_closed
from takeback.store.system.atomic_files import make_folder, remove, sync_folder

_LOCKS = ("log", "orders.lock", "outbox.lock")
"""A process of release 0.2 takes no usage lock, but holds one of these from a blob to its reference."""


@dataclass
class GcReport:
    dropped: list[dict[str, str]] = field(default_factory=list)
    """Runs, each with its `runId`, and `why`: the setting that it fell to."""
    dropped_steps: int = 0
    expired: list[str] = field(default_factory=list)
    """The ids of users' workflows whose runs can no longer be undone, and whose steps were still stored."""
    kept: dict[str, int] = field(default_factory=lambda: {"open": 0, "unknown": 0, "closed": 0})
    """Runs."""
    kept_steps: int = 0
    freed: int = 0
    size: int = 0
    over_cap: bool = False
    warnings: list[str] = field(default_factory=list)


@dataclass
class GarbageCollection:
    home: Home
    settings: StoreSettings
    learned: Mapping[str, OwnerStatus] = field(default_factory=dict)
    """What Temporal has said of runs, by key."""
    timeout: float = 30
    slack: float = 0
    """The share of a pack that may lie unused."""
    before_dropping: Callable[[BlobOwner], None] = lambda owner: None

    def __post_init__(self) -> None:
        self._packs = self.home.store_folder("packs")
        self._report = GcReport()
        self._marked_as: dict[BlobOwner, int] = {}
        self._closed: dict[BlobOwner, float] = {}
        self._damaged: list[BlobOwner] = []

    def run(self, dry_run: bool = False) -> GcReport:
        report = self._report
        store = self.home.path / "store"
        with (
            usage_lock.maintenance_lock(self._packs, self.timeout),
            Blobs(self.home, blocks_gc=False) as blobs,
            closing(BlobIndex(self._packs, blocks_gc=False)) as index,
            Marks(blobs) as marks,
        ):
            before = size_of(store)
            to_drop = self._choose(marks)
            if dry_run:
                unused = sum(pack.stat().st_size for pack in self._packs.glob("*.pack")) - marks.size
                report.freed = sum(size_of(owner.folder) for owner in to_drop) + max(0, unused) * self._can_sweep()
                report.size = before - report.freed
                return report
            self._drop(to_drop)
            try:
                if self._can_sweep():
                    self._sweep(blobs, index, marks)
            except usage_lock.Busy as busy:
                report.warnings.append(f"Not all the room is free yet. {busy.reason}")
            leftovers.clear(self.home)
            report.size = size_of(store)
        report.freed = max(0, before - report.size)
        return report

    def _choose(self, marks: Marks) -> list[BlobOwner]:
        """Mark what stays, and return what is to be dropped.

        All that is not known to be closed stays, and then the newest closed runs that fit.
        """
        report = self._report
        folders = 0
        to_drop = []
        cap = math.inf if self.settings.max_size is None else self.settings.max_size
        oldest = -math.inf if self.settings.retention is None else time.time() - self.settings.retention
        for owner in owners(self.home):
            if (status := self._status(owner)).state == "closed":
                self._closed[owner] = status.since
            else:
                folders += self._mark(marks, owner)
                self._count(owner, "unknown" if status.state == "unknown" else "open")
        if (needed := marks.size + folders) > cap:
            report.over_cap = True
            report.warnings.append(
                f"Runs that are open, or not known to be closed, need {size_text(needed)}, and max_size is "
                f"{size_text(cap)}. Close some with `takeback close`, or raise it."
            )
        is_full = report.over_cap
        for owner, since in sorted(self._closed.items(), key=lambda item: -item[1]):
            if since >= oldest and not is_full:
                with marks.trial() as roll_back:
                    folders += self._mark(marks, owner)
                    if not (is_full := marks.size + folders > cap):
                        self._count(owner, "closed")
                        continue
                    roll_back()
                    del self._marked_as[owner]
            to_drop.append(owner)
            report.dropped_steps += owner.kind == STEPS
            if run_id := owner.run_id:
                report.dropped.append({"runId": run_id, "why": "retention" if since < oldest else "max_size"})
        report.dropped.reverse()
        if size_of(self._packs) + folders > cap:
            self.slack = 0
        return to_drop[::-1]

    def _status(self, owner: BlobOwner) -> OwnerStatus:
        local = owner.status()
        return self.learned.get(owner.key, local) if owner.kind == RUNS and local.state != "open" else local

    def _count(self, owner: BlobOwner, state: str) -> None:
        if owner.kind == STEPS:
            self._report.kept_steps += 1
        else:
            self._report.kept[state] += 1

    def _mark(self, marks: Marks, owner: BlobOwner) -> int:
        """Mark an owner's blobs, unless its folder is as it was the last time. Returns the folder's size."""
        found = [(status.st_ino, status.st_ctime_ns, status.st_size) for status in statuses(owner.folder)]
        if self._marked_as.get(owner) != (state := hash(frozenset(found))):
            self._marked_as[owner] = state
            if not marks.add(roots_of(owner.folder)):
                self._damaged.append(owner)
        return sum(size for _, _, size in found)

    def _drop(self, to_drop: list[BlobOwner]) -> None:
        trash = self.home.path / "store" / leftovers.TRASH
        remove(trash)
        for owner in self._closed.keys() - to_drop:
            if owner.key in self.learned:  # Temporal will not remember it for ever.
                note_closed(owner.folder, self._closed[owner])
        for owner in to_drop:
            try:
                self._take_out(owner, trash)
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                for name in ("output", "transcript"):  # Even this takes a little room.
                    (owner.folder / name).unlink(missing_ok=True)
                remove(trash)
                remove(self.home.path / "store" / "cache")
                self._take_out(owner, trash)
        for parent in {owner.folder.parent for owner in to_drop}:
            sync_folder(parent)  # No power cut may bring back a run whose blobs have gone.
        remove(trash)

    def _take_out(self, owner: BlobOwner, trash: Path) -> None:
        """Move an owner's folder to the trash in one step, so that nobody sees half of it."""
        with cleaning(owner.run) if owner.kind == RUNS else nullcontext():
            if self._status(owner).state != "closed" and owner.run_id:  # A movable run has come back.
                del self._closed[owner]
                self._report.dropped = [each for each in self._report.dropped if each["runId"] != owner.run_id]
                return
            self.before_dropping(owner)
            if owner.kind == RUNS:
                owner.run.stop_attaching()  # One whose close never reached the store has not.
            owner.folder.rename(make_folder(trash) / f"{owner.kind}-{owner.key}")

    def _can_sweep(self) -> bool:
        runs = (owner for owner in owners(self.home) if owner.kind == RUNS)
        if old := [run.name for run in runs if not pins.are_complete(run.folder) and run.is_at_work]:
            why = f"release 0.2 started {some(old)}, whose command is still running"
        elif named := list(dict.fromkeys(owner.name for owner in self._damaged if owner not in self._closed)):
            why = f"damage hides what {count(len(named), 'run')} may need ({some(named)}). See `takeback verify`"
        else:
            return True
        self._report.warnings.append(f"Stored contents are all kept for now, because {why}.")
        return False

    def _sweep(self, blobs: Blobs, index: BlobIndex, marks: Marks) -> None:
        if sweep.condemn(index, marks):
            self._wait_for_earlier_users()
            unneeded = (digest for _, batch in sweep.condemned(index, marks) for digest in batch)
            migrate_0_2.pin_among(blobs, unneeded, [owner for owner in owners(self.home) if owner.kind == RUNS])
            self._mark_again(marks)
            if not self._can_sweep():
                return
            sweep.drop(index, marks)
        sweep.compact(index, self._packs, self.slack, self._wait_for_earlier_users)

    def _mark_again(self, marks: Marks) -> None:
        if self._damaged:  # A closed run's tree could not be read, and an open one may have stored it anew since.
            marks.forget_visits()
            self._marked_as = {}
        for closed in (False, True):
            for owner in owners(self.home):
                if (owner in self._closed) == closed:
                    self._mark(marks, owner)

    def _wait_for_earlier_users(self) -> None:
        not_closed = (owner for owner in owners(self.home) if owner not in self._closed)
        usage_lock.wait_for_earlier_users(
            self._packs, self.timeout, (owner.folder / name for owner in not_closed for name in _LOCKS)
        )
