"""Reverts, redoes, previews and delivers a stored effect of any kind but file changes."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import islice, product
from pathlib import Path
from typing import Any, cast

from takeback.contract.errors import explain
from takeback.contract.model.reports import Delivered, EffectPart, RevertReport
from takeback.effects.base import registry
from takeback.effects.base.context import Outcome, PreviewState, Site
from takeback.effects.base.disk_full import retry_while_disk_full
from takeback.effects.base.effect import Effect, Partly, Stuck, Unavailable
from takeback.effects.base.recorder import EffectRecorder
from takeback.effects.revert import found_databases
from takeback.store.runs import effect_log, restore_markers
from takeback.store.runs.effect_log import StoredEffect
from takeback.store.system.atomic_files import read_json, write_json
from takeback.store.system.file_locks import locked
from takeback.store.system.polling import wait_until
from takeback.store.system.process_id import is_alive

IN_FLIGHT_TIMEOUT = 5.0
LINES_IN_A_DIFF = 1000
_LINE_LIMIT = 2000
_IN_FLIGHT = "It is still in flight. Try again when it has ended."

AroundRevert = Callable[[Effect], AbstractContextManager[object]]


@dataclass
class EffectPreview:
    will: list[str] = field(default_factory=list)
    problem: str | None = None
    lacks_credential: bool = False
    needs_force: bool = False


@dataclass
class _Failure:
    error: Exception | None = None
    problem: str | None = None
    lacks_credential: bool = False


def load_when_ended(recorder: EffectRecorder, ref: str, timeout: float = IN_FLIGHT_TIMEOUT) -> StoredEffect:
    """Load a stored effect, after waiting a while if it is still in flight."""
    if not wait_until(lambda: not is_alive((recorder.log.state().effects or {}).get(ref)), timeout):
        return effect_log.load(recorder.log, ref)
    stored = effect_log.load(recorder.log, ref)
    return replace(stored, outcome="unknown") if stored.outcome == "running" else stored


def load_effect(recorder: EffectRecorder, stored: StoredEffect, **how: Any) -> tuple[Effect, Site]:
    """Turn a stored effect into an instance of its class, with its site."""
    if stored.found:
        found_databases.check_is_here(stored)
    effect = registry.class_of(stored.kind).model_validate_json(json.dumps(stored.data))
    return effect, Site(recorder.local if stored.found else recorder, stored.key, cast(Outcome, stored.outcome), **how)


def revert_or_redo(
    recorder: EffectRecorder,
    stored: StoredEffect,
    moves: int,
    redo: bool,
    force: bool,
    around: AroundRevert | None = None,
    is_out_of_order: bool = False,
) -> RevertReport:
    """Revert or redo one effect. Safe to call again at any point, with the same result."""
    result = _result_path(recorder, stored, moves, redo, force)
    if known := read_json(result):
        return RevertReport.model_validate(known)
    if redo:
        write_json(_redo_mark(recorder, stored, moves), {})
    report = RevertReport(taken=EffectPart(for_good=True))
    with _catching_failure(recorder) as attempt:
        if not stored.empty:
            _check_reversible(stored)
            effect, site = load_effect(
                recorder, stored, force=force, redoing=redo, moves=moves, is_out_of_order=is_out_of_order
            )
            _check_not_marked_by_restore(site)
            _check_backup_is_current(site, stored)
            found_databases.check_may_revert(site, stored)
            with _delivery_lock(recorder, stored), around(effect) if around else nullcontext():
                note = effect.redo(site) if redo else effect.revert(site)
            report = RevertReport(taken=EffectPart(for_good=not effect.can_redo), note=note and recorder.clean(note))
    if attempt.problem:
        may_pass = isinstance(attempt.error, Unavailable)
        final = (isinstance(attempt.error, Stuck) and attempt.error.is_final) or None
        report = RevertReport(failed=EffectPart(), problem=attempt.problem, may_pass=may_pass or None, final=final)
    if isinstance(partly := attempt.error, Partly):
        taken, stored = (_log_part(recorder, stored, each) for each in (partly.taken, partly.left))
        parts = (EffectPart.model_validate({"effect": each.reference()}) for each in (taken, stored))
        report = RevertReport(taken=next(parts), failed=next(parts), problem=attempt.problem)
    if stored.found:
        report = found_databases.for_the_history(recorder, stored, report, attempt.error)
    retry_while_disk_full(lambda: write_json(result, report.wire()), must_finish=lambda: redo and not attempt.problem)
    return report


def _log_part(recorder: EffectRecorder, whole: StoredEffect, part: Effect) -> StoredEffect:
    """Store one part of a divided effect under its own key, so that it shares no revert's record with the whole."""
    with recorder.log.transaction() as log:
        return effect_log.add_part(log, replace(whole, key=recorder.new_site().key, **recorder.fields_of(part)))


def settle_redo(
    recorder: EffectRecorder, stored: StoredEffect, moves: int, force: bool, around: AroundRevert
) -> RevertReport | None:
    """Finish a redo that never reported back, before it is reverted. Returns None once the effect is known to stand."""
    if not (_redo_mark(recorder, stored, moves).exists() or restore_markers.is_from_backup(recorder.folder)):
        return RevertReport(taken=EffectPart(), note="Its redo had not begun.")
    for result in (_result_path(recorder, stored, moves, True, forced) for forced in (False, True)):
        if (known := read_json(result)) and RevertReport.model_validate(known).taken:
            return None
        result.unlink(missing_ok=True)
    report = revert_or_redo(recorder, stored, moves, True, force, around)
    return (
        RevertReport(failed=EffectPart(), problem=f"Its redo has to be finished first. {report.problem}")
        if report.failed
        else None
    )


def _result_path(recorder: EffectRecorder, stored: StoredEffect, moves: int, redo: bool, force: bool) -> Path:
    return recorder.folder / "reverts" / f"{stored.key}-{moves}-{'redo' if redo else 'revert'}{'-forced' * force}"


def _redo_mark(recorder: EffectRecorder, stored: StoredEffect, moves: int) -> Path:
    return recorder.folder / "reverts" / f"{stored.key}-{moves}-redoing"


def preview_effect(
    recorder: EffectRecorder, stored: StoredEffect, moves: int, redo: bool, force: bool, preview: PreviewState
) -> EffectPreview:
    seen = EffectPreview()
    with _catching_failure(recorder) as attempt:
        if not stored.empty:
            _check_reversible(stored)
            effect, site = load_effect(recorder, stored, force=force, redoing=redo, moves=moves, preview=preview)
            _check_not_marked_by_restore(site)
            _check_backup_is_current(site, stored)
            found_databases.check_may_revert(site, stored)
            seen = EffectPreview([recorder.clean(line) for line in effect.check(site)])
    needs_force = isinstance(attempt.error, found_databases.NeedsForce)
    return EffectPreview(seen.will, attempt.problem, attempt.lacks_credential, needs_force)


def diff_lines(recorder: EffectRecorder, stored: StoredEffect) -> list[str]:
    lines: list[str] = []
    with _catching_failure(recorder) as attempt:
        effect, site = load_effect(recorder, stored)
        lines += (recorder.clean(line, _LINE_LIMIT) for line in islice(effect.describe(site), LINES_IN_A_DIFF + 1))
    if len(lines) > LINES_IN_A_DIFF:
        lines[-1] = f"(Only the first {LINES_IN_A_DIFF:,} lines are shown.)"
    return [*lines, f"(It cannot be shown: {attempt.problem})"] if attempt.problem else lines


def deliver(recorder: EffectRecorder, stored: StoredEffect) -> Delivered:
    with _catching_failure(recorder) as attempt:
        effect, site = load_effect(recorder, stored)
        if restore_markers.is_marked(site.folder):
            raise Stuck(f"{restore_markers.IN_DOUBT} It may have left, so it is not sent.")
        with _delivery_lock(recorder, stored):
            answer = effect.deliver(site)
        if isinstance(answer, datetime):
            return Delivered(id=stored.id, again=answer.isoformat())
        return Delivered(id=stored.id, summary=recorder.clean(answer))
    return Delivered(id=stored.id, problem=attempt.problem)


def forget_all(recorder: EffectRecorder) -> None:
    """Let each effect of a closing run release what it kept. What cannot be reached is left."""
    failed: set[str] = set()
    with suppress(FileNotFoundError):
        for stored in effect_log.load_all(recorder.log):
            with _catching_failure(recorder) as attempt:
                if stored.kind not in failed and not stored.found:
                    effect, site = load_effect(recorder, stored)
                    effect.forget(site)
            failed |= {stored.kind} if attempt.problem else set()
    recorder.vault.empty()


def _delivery_lock(recorder: EffectRecorder, stored: StoredEffect) -> AbstractContextManager[object]:
    """Lock an effect that is held back, so that it is never delivered and reverted at the same time."""
    return locked(recorder.folder / "effects" / f"{stored.key}.lock") if stored.due else nullcontext()


def _check_reversible(stored: StoredEffect) -> None:
    if stored.outcome == "running":
        raise Stuck(_IN_FLIGHT)
    if stored.irreversible:
        raise Stuck(f"It is irreversible: {stored.irreversible}")


def _check_not_marked_by_restore(site: Site) -> None:
    if not site.force and restore_markers.is_of_other_machine(site.folder):
        raise Stuck(f"{restore_markers.OTHER_MACHINE} If its service is on this one now, --force goes ahead.")
    if not site.force and restore_markers.is_marked(site.folder):
        raise Stuck(f"{restore_markers.IN_DOUBT} It may have been taken back already. --force does it regardless.")


def _check_backup_is_current(site: Site, stored: StoredEffect) -> None:
    """Refuse if the workflow knows of a later revert or redo than the restored store does.

    Each one reverses the last on record, which would then be the wrong way round.
    """
    if not restore_markers.is_from_backup(site.recorder.folder):
        return
    earlier = product(reversed(range(site.moves)), (False, True), (False, True))
    results = ((redo, read_json(_result_path(site.recorder, stored, n, redo, force))) for n, redo, force in earlier)
    stands = next((redo for redo, known in results if known and RevertReport.model_validate(known).taken), True)
    if stands == site.redoing:
        raise Stuck(restore_markers.OUTRUN)


@contextmanager
def _catching_failure(recorder: EffectRecorder) -> Iterator[_Failure]:
    """Catch whatever goes wrong in one effect as that effect's problem, so that it stops no other."""
    attempt = _Failure()
    try:
        yield attempt
    except Exception as error:
        attempt.error = error
        attempt.lacks_credential = any(
            getattr(e, "code", None) == "missing_credential" for e in (error, error.__context__)
        )
        attempt.problem = (
            recorder.clean(str(error) if isinstance(error, Stuck) else explain(error).reason) or "It failed."
        )
