"""Reverts many file actions with one write.

Each action is planned as it would be alone, on a disk that assumes that the earlier plans were carried out. So each
has its own result, and its own receipt for redo. Only what the files come to in the end is written.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.model.orders import Revert
from takeback.contract.model.reports import RevertReport
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.disk import Disk
from takeback.effects.files.git import repository
from takeback.effects.files.plan.planner import FilePlan
from takeback.effects.files.reversal import Reversal, revert, simulate
from takeback.effects.revert import files
from takeback.effects.tracking import overlapping_runs, state_records
from takeback.effects.tracking.workspace import Workspace
from takeback.store.blobs.store import Blobs, Damaged, digest_of
from takeback.store.snapshots.trees import FILE, Change
from takeback.store.system.atomic_files import read_json, write_json


class _CannotBatch(Exception):
    """Raised for an action that has to be reverted alone.

    The action concerns a folder, a link of either kind, git or a database, whose rules look at the real disk. Or it
    reaches outside the workspace, and what it has stored there has to stay apart.
    """


@dataclass
class BatchResult:
    results: list[RevertReport]
    """Of the first orders. Empty if the very first has to go alone."""
    is_noted: bool = True
    """If not, nothing else may be written before the run has these results."""


def carry_out(workspace: Workspace, orders: list[Revert]) -> BatchResult:
    """Revert as many of the first orders as can go together. Safe to call again at any point, with the same result."""
    first = orders[0].action
    alone = files.attempt_of(workspace, orders[0])
    path = alone.with_name(f"{alone.name}.fold")  # "fold" is the stored name of a batch.
    attempt = alone.with_name(f"{alone.name}.fold-writes")
    has_begun_alone = alone.exists() or alone.with_name(f"{alone.name}.result").exists()
    if first.is_outside or has_begun_alone:
        return BatchResult([])
    record = read_json(path)
    if record and record["orders"] != _digest(orders[: len(record["steps"])]):
        record = None  # It is of an earlier request.
    if record and record["written"]:
        return BatchResult(_results(record))
    if not record and len(orders) == 1:
        return BatchResult([])
    with overlapping_runs.writing(workspace) as writes, Blobs(workspace.run.home) as blobs:
        workspace.check_in_place(workspace.run.log.state())
        if record is None:
            if (record := _plan(workspace, blobs, orders)) is None:
                return BatchResult([])
            blobs.commit()
            attempt.unlink(missing_ok=True)
            write_json(path, record)
        receipt = writes.receipt = _write(workspace, blobs, orders, record, attempt)
        try:
            blobs.commit()
            state_record = state_records.new_record(
                workspace.run.log.state().batch, found=record["found"], receipt=receipt
            )
            write_json(path, {**record, "written": True, **state_record})
        except (OSError, TakebackError):
            return BatchResult(_results(record), is_noted=False)
    return BatchResult(_results(record))


def _results(record: Json) -> list[RevertReport]:
    return [RevertReport.model_validate(step["moved"]) for step in record["steps"]]


def _digest(orders: list[Revert]) -> str:
    return digest_of(json.dumps([order.wire() for order in orders]).encode()).hex()


def _plan(workspace: Workspace, blobs: Blobs, orders: list[Revert]) -> Json | None:
    steps: list[Json] = []
    net: dict[str, Change] = {}
    reversals: list[Reversal] = []
    for order, (report, reversal) in zip(orders, _simulated(workspace, blobs, orders), strict=False):
        step: Json = {"name": order.action.id, "moved": report.wire()}
        if reversal:
            reversals.append(reversal)
            plan = reversal.plan
            step |= {"receipt": reversal.receipt.save(), "problems": plan.problems, "merged": sorted(plan.merged)}
            for path, (replaced, written) in reversal.receipt.changes.items():
                net[path] = Change(written, net[path].after if path in net else replaced)
        steps.append(step)
    if not steps:
        return None
    changes = {path: change for path, change in net.items() if change.before != change.after}
    ref = None
    if changes:
        ref = Changeset(blobs, changes, reversals[-1].receipt.after_ref, reversals[0].receipt.before_ref).save()
    found = state_records.found_by(reversals)
    return {"orders": _digest(orders[: len(steps)]), "steps": steps, "net": ref, "found": found, "written": False}


def _simulated(
    workspace: Workspace, blobs: Blobs, orders: list[Revert]
) -> Iterator[tuple[RevertReport, Reversal | None]]:
    disk = Disk(blobs, workspace.scope)
    force = orders[0].force

    def reverse(changeset: Changeset) -> Reversal:
        sides = (entry for path, change in changeset.changes.items() for entry in (*change, disk.entry(path)))
        has_only_plain_files = all(entry.kind == FILE and entry.links <= 1 for entry in sides if entry)
        if changeset.outside or not has_only_plain_files or repository.repositories(changeset):
            raise _CannotBatch
        reversal = simulate(changeset, disk, force)
        if reversal.plan.problems.keys() & reversal.plan.writes.keys():
            raise _CannotBatch
        if reversal.plan.units or reversal.plan.writes.keys() - changeset.changes.keys():
            raise _CannotBatch
        return reversal

    with suppress(_CannotBatch, Damaged):
        for order in orders:
            if order.action.is_outside:
                return
            yield files.apply(workspace, blobs, order, reverse)


def _write(workspace: Workspace, blobs: Blobs, orders: list[Revert], record: Json, attempt: Path) -> str | None:
    """Write the net change, and return its receipt.

    It never forces: the plans have looked at what is there, and anything newer is a person's.
    """
    if record["net"] is None:
        return None
    done = revert(Changeset.load(blobs, record["net"]), workspace.scope, False, attempt)
    if problems := done.plan.problems:
        for order, step in zip(orders, record["steps"], strict=False):
            if "receipt" in step:
                step["moved"] = _report_with_unwritten(workspace, blobs, order, step, problems).wire()
        blobs.commit()
    return done.receipt.save()


def _report_with_unwritten(
    workspace: Workspace, blobs: Blobs, order: Revert, step: Json, unwritten: dict[str, str]
) -> RevertReport:
    """Redo an action's report after a failed write. Such a file stays in effect in every action that changed it."""

    def reverse(changeset: Changeset) -> Reversal:
        own = {path: why for path, why in unwritten.items() if path in changeset.changes}
        plan = FilePlan(changeset, Disk(blobs, workspace.scope), order.force, problems={**own, **step["problems"]})
        plan.merged = set(step["merged"]) - own.keys()
        receipt = Changeset.load(blobs, step["receipt"])
        return Reversal(plan, receipt.only(receipt.changes.keys() - own.keys()))

    return files.apply(workspace, blobs, order, reverse)[0]
