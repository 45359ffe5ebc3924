"""Marks the work that a run may have done since the backup it was restored from, so that none is repeated."""

from collections.abc import Sequence
from datetime import datetime

from takeback.effects.base.context import Site
from takeback.effects.base.localhost import is_at_localhost
from takeback.effects.base.recorder import EffectRecorder, RunRecorder
from takeback.effects.base.unrecorded import Unknown
from takeback.effects.mail.outbox import Delivery, when
from takeback.effects.revert.step_recorder import StepRecorder
from takeback.store.maintenance.owners import RUNS, BlobOwner
from takeback.store.runs import effect_log, restore_markers
from takeback.store.runs.effect_log import StoredEffect
from takeback.store.runs.local_lease import LocalLease
from takeback.store.runs.stored_run import StoredRun

_COMPARE_FIRST = ("sql.", "cloud.", "http.restore")
"""Their reverts look at the thing itself, so they find one that has been taken back already."""


class AfterBackup(Unknown):
    """Stands for whatever a run did after the backup."""

    kind = "restored"

    @property
    def summary(self) -> str:
        return "whatever it did after the backup"

    @property
    def irreversible(self) -> str:
        return self.why


def mark_restored(owner: BlobOwner, taken_at: str, is_same_machine: bool) -> bool:
    """Mark a restored run or step. Returns whether the run may have continued after the backup."""
    if (lease := LocalLease(owner.folder)).terms:  # The shared store has what it did later, and its log must not fork.
        lease.note_restored()
        return False
    recorder: EffectRecorder = RunRecorder(owner.run) if owner.kind == RUNS else StepRecorder(owner.home, owner.key, {})
    effects = effect_log.load_all(recorder.log) if recorder.log.path.exists() else []
    for stored in effects:
        _mark_uncertain(site := Site(recorder.local if stored.found else recorder, stored.key), stored)
        is_revertible = not (stored.empty or stored.irreversible)
        if is_revertible and not is_same_machine and is_at_localhost(stored, recorder.vault):
            restore_markers.note_other_machine(site.folder)
    if not (run := recorder.run):
        return False
    restore_markers.note_from_backup(run.folder)
    since = when(datetime.fromisoformat(taken_at))
    continued = _may_have_continued(run, effects)
    recorder.notice(f"This run was restored from a backup of {since}, and knows of nothing later.")
    if continued:
        gap = AfterBackup(
            why=f"This home was restored from a backup of {since}, which has no record of anything later."
        )
        with recorder.log.transaction() as log:
            recorder.add_done(log, gap, "After the backup", "unknown")
        if run.spec.job or run.spec.retry_safe:
            restore_markers.mark(run.folder)
    return continued


def _mark_uncertain(site: Site, stored: StoredEffect) -> None:
    is_safe_to_repeat = stored.empty or stored.irreversible or stored.kind.startswith(_COMPARE_FIRST)
    if stored.kind == "mail":
        if Delivery.read(site).state == "held" and stored.due:
            Delivery("leaving", when(datetime.fromisoformat(stored.due)), restore_markers.IN_DOUBT).write(site)
    elif stored.due or not is_safe_to_repeat:
        restore_markers.mark(site.folder)


def _may_have_continued(run: StoredRun, effects: Sequence[StoredEffect]) -> bool:
    state = run.log.state()
    if run.attached:  # Its files are compared with its last snapshot, as ever.
        return state.gate != "closed" and bool(state.hooked or effects)
    if state.phase != "ended":
        return True
    ends = (entry for batch in run.log.backwards() for entry in batch["entries"] if entry["type"] == "exited")
    last = next((entry["how"] for entry in ends), None)
    return bool(run.spec.job or run.spec.retry_safe) and last not in ("finished", "cancelled")
