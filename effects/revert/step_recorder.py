"""Records, reverts and delivers the effects of one step of a workflow, in a home."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any

from takeback.contract.errors import TakebackError
from takeback.contract.model.reports import Delivered, EffectPart, RevertReport
from takeback.contract.plugin.step_log import StepEffects
from takeback.contract.text import some
from takeback.effects.base.effect import Effect
from takeback.effects.base.recorder import EffectRecorder, Tables
from takeback.effects.revert import reverter
from takeback.effects.revert.backlog import HELD_BACK, Backlog
from takeback.store.home import Home
from takeback.store.runs import effect_log
from takeback.store.runs.closed_marker import note_closed
from takeback.store.runs.effect_log import StoredEffect, base_kind
from takeback.store.runs.stored_run import KEY
from takeback.store.secrets import credential_files
from takeback.store.system.atomic_files import make_folder, read_json, write_json

_POLICY = "policy.json"


class StepRecorder(EffectRecorder):
    def __init__(self, home: Home, key: str, tables: Tables, tell: Callable[[StepEffects], None] | None = None) -> None:
        if not re.fullmatch(KEY, key):
            raise TakebackError("unknown_action", f"{key!r} is not the key of a step.")
        super().__init__(home, home.path / "store" / "steps" / key, os.environ, tables)
        self._tell = tell
        self.told: StepEffects | None = None
        self.repeat_may_help = False
        """A revert has left an effect that another one might take."""
        self._earlier = self.standing() if tell and self.folder.exists() else []

    def take_repeat(self, is_same: Callable[[StoredEffect], bool]) -> StoredEffect | None:
        found = next((each for each in self._earlier if each.outcome == "ok" and is_same(each)), None)
        if found:
            self._earlier.remove(found)
        return found

    @classmethod
    def for_preview(cls, home: Home, key: str) -> "StepRecorder":
        """Open a step's recorder with the policy that the step ran under."""
        return cls(home, key, read_json(cls(home, key, {}).folder / _POLICY) or {})

    def forget(self) -> None:
        """Close the step. Its credentials go also if its log is damaged."""
        with suppress(TakebackError):
            reverter.forget_all(self)
        credential_files.remove_from(self.folder)
        note_closed(self.folder)

    def check_here(self) -> None:
        if not self.folder.exists():
            reason = f"What this step journaled is not in {self.home.path}. Its workers must share one TAKEBACK_HOME."
            raise TakebackError("not_here", reason)

    def standing(self, kind: str | None = None) -> list[StoredEffect]:
        """Return the effects that have not been reverted, oldest first."""
        stored = effect_log.load_all(self.log) if self.log.path.exists() else []
        marked = set(os.listdir(make_folder(self.folder / "reverted")))

        def is_gone(each: StoredEffect) -> bool:
            # One that was reverted while it seemed cut off may have landed since, on a worker that was only slow.
            return each.key in marked and read_json(self.folder / "reverted" / each.key) in (None, each.outcome)

        return [each for each in stored if not (each.empty or is_gone(each)) and kind in (None, base_kind(each.kind))]

    def overview(self, about_to: StoredEffect | None = None) -> StepEffects:
        effects = [*self.standing(), *filter(None, [about_to])]
        delivered = self._deliveries()
        reasons = [each.irreversible for each in effects]
        dues = [due for each in effects if (due := delivered.get(each.key, vars(each))["due"])]
        return StepEffects(
            kinds=sorted({base_kind(each.kind) for each in effects}),
            summary=self.clean(some((delivered.get(each.key, vars(each))["summary"] for each in effects), 3, "; ")),
            irreversible=reasons[0] if effects and all(reasons) else None,
            due=min(dues, key=datetime.fromisoformat, default=None),
        )

    def revert(
        self, kind: str | None, force: bool, moves: int, skip_irreversible: bool, backlog: Backlog | None = None
    ) -> str | None:
        """Revert its effects, newest first. Returns what keeps some of them in effect."""
        backlog = backlog or Backlog()
        problems = []
        for found in reversed(self.standing(kind)):
            stored = reverter.load_when_ended(self, found.ref)
            if stored.irreversible and skip_irreversible:
                continue
            # The log still says so of one whose worker is elsewhere, although that has been loaded as unknown.
            may_land = "running" in (stored.outcome, effect_log.load(self.log, found.ref).outcome)
            report = self._revert_in_order(stored, force, moves, backlog)
            if report.taken:
                write_json(self.folder / "reverted" / stored.key, "running" if may_land else None)
            if report.failed:
                problems.append(report.problem if stored.due else f"{stored.summary}: {report.problem}")
                self.repeat_may_help |= not (stored.irreversible or report.final)
            self._keep_progress(stored)
        if not problems:
            return None
        problem = self.clean(some(filter(None, problems), 3, "; "), 550)
        return f"{problem.rstrip('.')}. Its other effects were reverted." if self.has_reverted else problem

    def _revert_in_order(self, stored: StoredEffect, force: bool, moves: int, backlog: Backlog) -> RevertReport:
        effect = None
        with suppress(Exception):  # Its revert meets the same error, and names it.
            effect = None if stored.irreversible else reverter.load_effect(self, stored)[0]
        if backlog.holds_back(effect):
            return RevertReport(failed=EffectPart(), problem=HELD_BACK)
        report = reverter.revert_or_redo(self, stored, moves, False, force, is_out_of_order=backlog.has_unknown)
        if report.failed and not (stored.irreversible or report.final):
            backlog.add(effect, report)
        return report

    @property
    def has_reverted(self) -> bool:
        return any((self.folder / "reverted").iterdir())

    def deliver(self, up_to: str | None) -> Delivered:
        """Deliver the held effects that are due by then, or all."""
        delivered = self._deliveries()
        for stored in self.standing():
            due = delivered.get(stored.key, vars(stored))["due"]
            if due and (up_to is None or datetime.fromisoformat(due) <= datetime.fromisoformat(up_to)):
                report = reverter.deliver(self, reverter.load_when_ended(self, stored.ref))
                summary = report.summary or stored.summary
                problem = report.problem and f"{stored.summary}: {report.problem}"
                delivered[stored.key] = {"due": report.again, "summary": summary, "problem": problem, "round": up_to}
        write_json(self.folder / "deliveries.json", delivered)
        # From the file, so that an attempt after a crash reports what the last one could not.
        reported = (each for each in delivered.values() if each["round"] == up_to)
        problem = some((each["problem"] for each in reported if each["problem"]), 3, "; ") or None
        overview = self.overview()
        return Delivered(id="", summary=overview.summary or None, problem=problem, again=overview.due)

    def _keep_progress(self, stored: StoredEffect) -> None:
        return None

    def _deliveries(self) -> dict[str, dict[str, Any]]:
        return read_json(self.folder / "deliveries.json") or {}

    def _run_knows_of(self, effect: Effect) -> bool:
        """Whether what the run was last told holds for this effect too."""
        told = self.told
        if not told or base_kind(effect.kind) not in told.kinds:
            return False
        is_first_reversible = told.irreversible and not effect.irreversible
        is_first_held = effect.due and not told.due
        return not (is_first_reversible or is_first_held)

    def _prepare(self, effect: Effect) -> None:
        """Tell the run of each new kind before it acts, so that a step which is cut off is still taken back."""
        if self._tell and not self._run_knows_of(effect):
            self.home.store_folder("steps")
            if self._tables and not self.told:
                write_json(self.folder / _POLICY, self._tables)
            overview = self.overview(effect_log.unlogged("", "", self.fields_of(effect)))
            self._tell(overview)
            self.told = overview
