"""Passes each of a run's orders and pre-checks to the kind of effect that it concerns."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from takeback.contract.model.journal import Action
from takeback.contract.model.orders import Revert
from takeback.contract.model.reports import Delivered, EffectPart, Precheck, PrecheckQuery, RevertReport
from takeback.effects.base.effect import Effect
from takeback.effects.base.recorder import EffectRecorder, RunRecorder
from takeback.effects.export import replaced_databases
from takeback.effects.files import selectors
from takeback.effects.files.changeset import Changeset
from takeback.effects.revert import after_older_actions, files, reverter
from takeback.effects.tracking import mcp_calls, overlapping_runs, state_records
from takeback.effects.tracking.revert_writes import RevertWrites
from takeback.effects.tracking.workspace import Workspace
from takeback.store.blobs.store import Blobs
from takeback.store.runs import effect_log
from takeback.store.runs.effect_log import StoredEffect
from takeback.store.system.paths import is_within

Around = Callable[[], AbstractContextManager[object]]
"""Put around a revert that may write in what the run itself watches."""


def outside_ref(action: Action) -> str | None:
    return action.effect.ref if action.effect and effect_log.is_outside(action.effect.ref) else None


def is_selected(recorder: EffectRecorder, stored: StoredEffect, workspace: str, paths: list[str]) -> bool:
    if not paths:
        return True
    own = (
        reverter.load_effect(recorder, stored)[0].paths if stored.kind.startswith("sql.sqlite") and stored.data else ()
    )
    return any(is_within(path, selector) for path in own for selector in selectors.absolute(workspace, paths))


def inspect(workspace: Workspace, query: PrecheckQuery, unrecorded: dict[str, StoredEffect] | None = None) -> Precheck:
    others = {id: ref for id, ref in query.actions if ref and effect_log.is_outside(ref)}
    own = [(id, ref) for id, ref in query.actions if id not in others]
    precheck = files.inspect(workspace, query.model_copy(update={"actions": own}))
    if query.paths:
        recorder = RunRecorder(workspace.run)
        for id, ref in others.items():
            stored = (unrecorded or {}).get(ref) or effect_log.load(recorder.log, ref)
            if is_selected(recorder, stored, workspace.path, query.paths):
                precheck.matching = [*(precheck.matching or []), id]
    if query.candidates is not None:
        precheck.matched_paths = _matched_paths(workspace, query, unrecorded or {})
    return precheck


def _matched_paths(workspace: Workspace, query: PrecheckQuery, unrecorded: dict[str, StoredEffect]) -> list[str]:
    recorder = RunRecorder(workspace.run)
    unmatched = set(query.paths)
    is_running = any(ref is None for _, ref in query.actions)
    with Blobs(workspace.run.home) as blobs:
        for ref in [*(query.candidates or ()), *[None] * is_running]:
            if not unmatched:
                break
            if ref and effect_log.is_outside(ref):
                stored = unrecorded.get(ref) or effect_log.load(recorder.log, ref)
                unmatched -= {path for path in unmatched if is_selected(recorder, stored, workspace.path, [path])}
            elif changeset := Changeset.load(blobs, ref) if ref else workspace.changes_so_far(blobs):
                unmatched -= selectors.touched(changeset, workspace.path, unmatched)
    return [path for path in query.paths if path not in unmatched]


def carry_out(workspace: Workspace, order: Revert, around: Around = nullcontext) -> RevertReport:
    # A tool call could take a lock that the revert of an outside effect needs.
    with mcp_calls.barred(workspace.run) if outside_ref(order.action) else nullcontext():
        return after_older_actions.record(workspace.run, order, _carry_out(workspace, order, around))


def _carry_out(workspace: Workspace, order: Revert, around: Around) -> RevertReport:
    ref = outside_ref(order.action)
    if ref is None:
        with around():
            return files.carry_out(workspace, order)
    recorder = RunRecorder(workspace.run)
    stored = reverter.load_when_ended(recorder, ref)
    if not is_selected(recorder, stored, workspace.path, order.paths):
        return RevertReport(kept=EffectPart())

    @contextmanager
    def around_effect(effect: Effect) -> Iterator[None]:
        """Keep every run from taking what the revert writes for a new change."""
        watched = effect.writes_files or overlapping_runs.has_databases_around(workspace)
        with (
            around() if effect.writes_files or recorder.log.state().databases else nullcontext(),
            overlapping_runs.writing(workspace) if watched else nullcontext(RevertWrites()) as writes,
        ):
            # A found SQLite file lies outside the workspace, and no copy of it may be among the run's files.
            databases = effect.paths if effect.writes_files and not stored.found else ()
            writes.is_outside, writes.databases = True, databases
            with (
                state_records.keeping_replaced(workspace, order.action.id, databases, order.force),
                replaced_databases.keeping(recorder, order.action.id, order.action.moves, stored),
            ):
                yield
            if effect.writes_files and not stored.found:
                state_records.note_other_revert(workspace, f"{stored.key}-{order.action.moves}", effect.paths)

    cut_off = None if order.redo else order.action.cut_off
    if cut_off is not None and (settled := reverter.settle_redo(recorder, stored, cut_off, order.force, around_effect)):
        return settled
    return reverter.revert_or_redo(recorder, stored, order.action.moves, order.redo, order.force, around_effect)


def deliver(workspace: Workspace, ref: str) -> Delivered:
    recorder = RunRecorder(workspace.run)
    return reverter.deliver(recorder, reverter.load_when_ended(recorder, ref))
