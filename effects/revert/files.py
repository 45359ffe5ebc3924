"""Reverts, redoes and pre-checks file actions."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from takeback.contract.model.action_ids import read_action_ids
from takeback.contract.model.journal import EffectRef
from takeback.contract.model.orders import Revert
from takeback.contract.model.reports import EffectPart, Precheck, PrecheckQuery, RevertReport
from takeback.contract.text import clean, count, some
from takeback.effects.base.disk_full import retry_while_disk_full
from takeback.effects.base.sqlite_files import database_of
from takeback.effects.files import ambiguous_changes, describe, selectors
from takeback.effects.files.builds.rebuilt import ChangedBuilds, name_rebuilt
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.disk import Disk
from takeback.effects.files.git import repository
from takeback.effects.files.paths import relative
from takeback.effects.files.reversal import Reversal, clean_up_attempt, revert
from takeback.effects.revert import after_older_actions
from takeback.effects.revert.file_records import FileRevertRecord
from takeback.effects.tracking import overlapping_runs, state_records
from takeback.effects.tracking.workspace import Workspace
from takeback.store.blobs.store import Blobs, Damaged
from takeback.store.snapshots.trees import FOLDER, kind_of
from takeback.store.system.atomic_files import read_json, write_json
from takeback.store.system.paths import is_within

MOST_NAMED = 5


def inspect(workspace: Workspace, query: PrecheckQuery) -> Precheck:
    paths = selectors.absolute(workspace.path, query.paths)
    precheck = Precheck()
    matching: list[str] = []
    with Blobs(workspace.run.home) as blobs:
        named = read_action_ids(query.action) if query.action else None
        asked_for: selectors.Footprint | None = None
        for id, ref in query.actions:
            if named and id not in named and asked_for is None:
                continue
            changeset = Changeset.load(blobs, ref) if ref else workspace.changes_so_far(blobs)
            if changeset is None or not changeset.changes:
                precheck.empty.append(id)
                continue
            matches = selectors.matching(changeset, paths)
            if matches:
                matching.append(id)
            if named and id in named:
                asked_for = asked_for or selectors.Footprint()
                asked_for.add(changeset.only(matches))
            elif asked_for and asked_for.is_built_on_by(changeset):
                precheck.dependents.append(id)
    precheck.matching = matching
    return precheck


def attempt_of(workspace: Workspace, order: Revert) -> Path:
    """Return the file that keeps the plan of this revert or redo. Its other records lie beside it."""
    return workspace.run.folder / "reverts" / f"{order.action.id}-{order.action.moves}"


def carry_out(workspace: Workspace, order: Revert) -> RevertReport:
    """Revert or redo one action. Safe to call again at any point, with the same result."""
    attempt = attempt_of(workspace, order)
    return retry_while_disk_full(lambda: _carry_out(workspace, order, attempt), lambda: order.redo and attempt.exists())


def _carry_out(workspace: Workspace, order: Revert, attempt: Path) -> RevertReport:
    result = attempt.with_name(f"{attempt.name}.result")
    known = read_json(result)
    if known and known["order"] == order.wire():
        return RevertReport.model_validate(known["moved"])
    with overlapping_runs.writing(workspace) as writes, Blobs(workspace.run.home) as blobs:
        if not attempt.exists():
            workspace.check_in_place(workspace.run.log.state())
            if order.action.cut_off is not None:
                clean_up_attempt(blobs, attempt.with_name(f"{order.action.id}-{order.action.cut_off}"))
        try:
            report, done = apply(workspace, blobs, order, lambda p: revert(p, workspace.scope, order.force, attempt))
        except Damaged as error:
            return RevertReport(
                failed=EffectPart(), problem=f"The record of this action cannot be read: {error.reason}"
            )
        writes.receipt = done.receipt.save() if done else None
        wrote = state_records.fields_for_file_revert(workspace, done) if done else {}
        blobs.commit()
        with workspace.run.log.transaction() as log:
            workspace.note_identity(log)
        state_record = state_records.new_record(log.state.batch, **wrote)
        write_json(result, {"order": order.wire(), "moved": report.wire(), **state_record})
    return report


def apply(
    workspace: Workspace, blobs: Blobs, order: Revert, reverse: Callable[[Changeset], Reversal]
) -> tuple[RevertReport, Reversal | None]:
    """Reverse the part of an action that an order selects, and divide the action by what became of it."""
    action = order.action
    if action.effect is None:
        return RevertReport(failed=EffectPart(), problem="What it changed has not been recorded yet."), None
    effect = Changeset.load(blobs, action.effect.ref)
    summary = action.effect.summary
    if order.redo:
        source = Changeset.load(blobs, action.receipt) if action.receipt else effect
    else:
        source = after_older_actions.without_reverted_older(workspace, action, effect)
    paths = selectors.absolute(workspace.path, order.paths)
    selected = selectors.with_their_folders(source, selectors.matching(source, paths))
    meant = selected | selectors.matching(effect, paths)
    if not meant:
        return RevertReport(kept=EffectPart()) if paths or effect.changes else RevertReport(taken=EffectPart()), None
    if source.unknown and (named := [path for path in paths if not is_within(workspace.path, path)]):
        claimed = selectors.with_their_folders(source, selectors.matching(source, named))
        source = ambiguous_changes.as_own(source, claimed)
    reversal = reverse(source.only(selected))
    name_rebuilt(reversal.plan, paths)

    def part(changeset: Changeset, receipt: Changeset | None) -> EffectPart | None:
        if not changeset.changes and not (receipt and receipt.changes):
            return None
        is_whole = changeset.changes == effect.changes and describe.summary(changeset, workspace.path) == summary
        divided = None if is_whole else EffectRef(**workspace.effect_of(changeset))
        return EffectPart(effect=divided, receipt=receipt.save() if receipt else None)

    stuck = reversal.stuck
    kept = (effect.changes.keys() | source.changes.keys()) - meant
    problems = describe.problems(reversal.plan, workspace.path)
    taken = effect.only(meant - stuck)
    is_bare_rename = not effect.changes  # What is left of a stuck rename that was written all the same.
    forced_over_later_changes = order.redo and order.force and _replaced_later_changes(reversal)
    if forced_over_later_changes or (order.redo and is_bare_rename):
        taken = reversal.receipt  # So that the next undo returns them.
    was_still_back = action.cut_off is not None and not reversal.receipt.changes  # Its last receipt holds.
    report = RevertReport(
        taken=part(taken, None if order.redo or was_still_back else reversal.receipt),
        failed=part(effect.only(stuck), source.only(stuck) if order.redo else None),
        kept=part(effect.only(kept), source.only(kept) if order.redo else None),
        problem=some(problems, MOST_NAMED, "; ") or None,
        note=some(describe.notes(reversal.plan, workspace.path), MOST_NAMED, "; ") or None,
    )
    has_no_part = not (report.taken or report.failed or report.kept)
    if is_bare_rename and has_no_part:
        report.taken = EffectPart()
    elif report.taken and not order.redo and (staying := reversal.plan.staying & taken.changes.keys()):
        reverted = describe.summary(taken.only(taken.changes.keys() - staying), workspace.path)
        stay = f"{count(len(describe.visible_changes(taken.only(staying))[0]), 'rebuilt output')} left in place"
        report.taken.effect = EffectRef(ref=taken.save(), summary="; ".join(filter(None, [reverted, stay])))
    elif report.taken and not taken.changes and effect.altered:  # The rename itself is stuck, though it was written.
        report.taken.effect = EffectRef(ref=taken.save(), summary="the place of ignored files")
    record = FileRevertRecord.of(reversal, workspace.path)
    if order.redo and report.taken and taken is not reversal.receipt:
        if selected - reversal.receipt.changes.keys() or _replaced_later_changes(reversal):
            report.out_of_turn = True
        if note := _drop_not_redone(report.taken, taken, source, reversal.plan.disk):
            report.note = clean("; ".join(filter(None, [report.note, note])))
            record = replace(record, notes=[*record.notes, note])
    report.record = record.save()
    return report, reversal


def _drop_not_redone(part: EffectPart, redone: Changeset, receipt: Changeset, disk: Disk) -> str | None:
    """Leave out of a redo's summary what something else had taken back before the revert came.

    No redo returns that. Returns the note on it.
    """
    workspace = disk.scope.workspace
    returned = set(map(database_of, receipt.changes))
    unwritten = [path for path in describe.visible_changes(redone)[0] if database_of(path) not in returned]
    gone = sorted(path for path in unwritten if kind_of(redone.changes[path].after) != FOLDER)
    counted = redone.changes.keys() - gone
    with_refs = repository.moved_refs(receipt)
    for git_dir, refs in repository.moved_refs(redone).items():
        if git_dir not in with_refs:
            gone += refs
            counted -= {path for path in counted if is_within(path, git_dir)}
    if not gone:
        return None
    part.effect = EffectRef(ref=redone.save(), summary=describe.summary(redone.only(counted), workspace))
    outputs = ChangedBuilds(redone, disk, ambiguous=()).paths  # The revert has said why it left those.
    names = some(relative(path, workspace) for path in gone if path not in outputs)
    return f"{names}: not redone, since the revert had found nothing to take back" if names else None


def _replaced_later_changes(reversal: Reversal) -> bool:
    expected, logs = reversal.plan.changeset, repository.reflogs(reversal.receipt)  # Reverts add to those.
    changes = reversal.receipt.changes
    return any(changes[path].before != expected.sides(path).after for path in changes if path not in logs)
