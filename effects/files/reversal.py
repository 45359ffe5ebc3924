"""Reverts one changeset: plans it, records the plan, writes it, and accounts for every path."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from takeback.effects.files.ambiguous_changes import left_alone, return_overwritten
from takeback.effects.files.builds.bytecode import outdate_bytecode
from takeback.effects.files.builds.rebuilt import ChangedBuilds, narrow_access
from takeback.effects.files.builds.restored_file_times import backdate, long_ago, plan_freshness
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.disk import Disk
from takeback.effects.files.git.plan.planner import plan_repositories
from takeback.effects.files.git.repository import repositories
from takeback.effects.files.paths import ancestors_of
from takeback.effects.files.plan.databases import plan_databases
from takeback.effects.files.plan.folders import settle_folders
from takeback.effects.files.plan.hard_links import settle_links
from takeback.effects.files.plan.letter_case import spare_respelled
from takeback.effects.files.plan.owners import settle_owners
from takeback.effects.files.plan.planner import FilePlan
from takeback.effects.files.plan.unreadable import plan_unseen_folders
from takeback.effects.files.plan.unstored import (
    keep_only_copies,
    keep_unmoved,
    moved_back_earlier,
    name_altered,
    plan_unstored,
)
from takeback.effects.files.replaced_files import note_replaced
from takeback.effects.files.write_in_place import is_half_overwritten
from takeback.effects.files.writer import PlanWriter, clear_temporary, closed_folders, set_modes
from takeback.store.blobs.store import Blobs, Damaged
from takeback.store.snapshots.chunks import stored_chunks
from takeback.store.snapshots.scope import SnapshotScope
from takeback.store.snapshots.trees import FILE, FOLDER, UNPROTECTED, Change, Entry, kind_of
from takeback.store.system.atomic_files import read_json, write_json


@dataclass
class Reversal:
    """The result of reverting one changeset."""

    plan: FilePlan
    receipt: Changeset
    """What it replaced, with what. Reverting this is the redo."""

    @property
    def stuck(self) -> set[str]:
        """The changes that are still in effect."""
        changes, problems = self.plan.changeset.changes, self.plan.problems
        found = changes.keys() & problems.keys()
        # A path that is no change itself (a packed ref, a git object) speaks for the changes that it serves.
        if around := {folder for path in problems.keys() - found for folder in ancestors_of(path)}:
            found |= {folder for folder in around & changes.keys() if kind_of(changes[folder].after) == UNPROTECTED}
            for git_dir, names in repositories(self.plan.changeset).items():
                if git_dir in around:
                    found |= {f"{git_dir}/{name}" for name in names}
        return found or (set(changes) if problems else set())


def make_plan(changeset: Changeset, disk: Disk, force: bool) -> FilePlan:
    sides = (entry for change in changeset.changes.values() for entry in change)
    disk.blobs.expect([entry.ref for entry in sides if entry and entry.kind == FILE])
    ambiguous = left_alone(changeset, force)
    builds = ChangedBuilds(changeset, disk, ambiguous=ambiguous)
    rebuilt = {} if force else builds.staying()
    spared = ambiguous.keys() | rebuilt.keys() | moved_back_earlier(changeset, disk)
    due = changeset.only(changeset.changes.keys() - spared) if spared else changeset
    problems = {path: why for path, why in ambiguous.items() if path not in rebuilt or path in changeset.unknown}
    plan = FilePlan(due, disk, force, problems=problems, rebuilt=builds.places_of(rebuilt), staying=set(rebuilt))
    paths = plan.changeset.changes.keys() - plan_unstored(plan) - plan_repositories(plan)
    paths -= plan_unseen_folders(plan, paths)
    for path in sorted(paths - plan_databases(plan, paths)):
        plan.restore(path)
    return_overwritten(plan, changeset)
    narrow_access(plan, changeset)
    spare_respelled(plan)
    keep_only_copies(plan)
    settle_folders(plan)
    keep_unmoved(plan)
    settle_links(plan)
    settle_owners(plan)
    plan_freshness(plan, builds)
    outdate_bytecode(plan)
    plan.changeset = changeset
    name_altered(plan)
    return plan


def simulate(changeset: Changeset, disk: Disk, force: bool) -> Reversal:
    """Return what `revert` would do. The disk then assumes that it was done, for the next simulation."""
    plan = make_plan(changeset, disk, force)
    for path, entry in list(plan.writes.items()):
        if entry and entry.kind == FILE:
            try:
                for _ in stored_chunks(disk.blobs, entry):
                    pass
            except Damaged as error:
                plan.leave(path, error.reason)
                for other in plan.depending_on(path):
                    plan.leave(other, "")
    reversal = Reversal(plan, _receipt(plan))
    disk.assume(plan.writes)
    return reversal


def revert(changeset: Changeset, scope: SnapshotScope, force: bool, attempt: Path) -> Reversal:
    """Revert a changeset.

    Called again with the same `attempt` file after a crash, it ends as the first call would have.
    """
    blobs = changeset.blobs
    disk = Disk(blobs, scope)
    if unfinished := clean_up_attempt(blobs, attempt):
        _assume_originals(disk, unfinished)
    plan = make_plan(changeset, disk, force)
    receipt = _receipt(plan)
    if plan.writes:
        ref = receipt.save()
        blobs.commit()
        note_replaced(blobs.home.owner, attempt.name, ref)
        write_json(attempt, {"receipt": ref, "closedFolders": closed_folders(plan)})
        backdate(plan.backdated, long_ago())
        PlanWriter(plan).run()
    went_as_planned = len(receipt.changes) == len(plan.writes) and not plan.problems
    return Reversal(plan, receipt if went_as_planned else _receipt(plan))


def clean_up_attempt(blobs: Blobs, attempt: Path) -> dict[str, Change]:
    """Remove a crashed attempt's temporary files and restore its folders' modes. Returns what it meant to write."""
    unfinished: dict[str, Change] = {}
    if earlier := read_json(attempt):
        with suppress(Damaged):
            unfinished = Changeset.load(blobs, earlier["receipt"]).changes
        for path in unfinished:  # Before their folders are closed again.
            clear_temporary(path)
        set_modes(earlier["closedFolders"])
    return unfinished


def _assume_originals(disk: Disk, unfinished: dict[str, Change]) -> None:
    """Plan from what stood there before the first attempt, wherever nobody has touched its writes since."""
    originals: dict[str, Entry | None] = {}
    for path, (replaced, written) in unfinished.items():
        now = disk.actual(path)
        half_swapped = now is None and (kind_of(replaced) == FOLDER) != (kind_of(written) == FOLDER)
        is_begun = half_swapped or is_half_overwritten(disk.blobs, now, replaced, written)
        if now == written or is_begun or kind_of(now) == FOLDER == kind_of(written):
            originals[path] = replaced
    disk.assume(originals)


def _receipt(plan: FilePlan) -> Changeset:
    changeset, disk = plan.changeset, plan.disk
    changes = {path: Change(disk.entry(path), entry) for path, entry in plan.writes.items()}
    context = {path: disk.entry(path) for path in plan.pinned - changes.keys()}
    outside = changeset.outside and changeset.outside.reversed()
    return Changeset(changeset.blobs, changes, changeset.after_ref, changeset.before_ref, context, outside=outside)
