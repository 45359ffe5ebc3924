"""The `PreviewRun` of a user's workflow. It reads what the steps journaled, wherever the run keeps that."""

from contextlib import closing
from dataclasses import dataclass

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.model.journal import Action
from takeback.contract.model.orders import Order, Revert
from takeback.contract.model.reports import Answer, EffectPart, RevertReport
from takeback.contract.plugin import step_entries
from takeback.contract.plugin.step_views import undeclared_report
from takeback.control.preview.base import PreviewRun, described_as
from takeback.effects.base.context import PreviewState
from takeback.effects.revert import reverter
from takeback.effects.revert.step_places import StepPlace
from takeback.effects.revert.step_recorder import StepRecorder
from takeback.effects.revert.travelling_recorder import TravellingRecorder
from takeback.store.home import Home
from takeback.store.shared.step_store import open_store

_ELSEWHERE = "What it journaled is in the TAKEBACK_HOME of its worker, and cannot be looked at from here."
_TOO_OLD = "What it journaled is too far back in the run to be looked at from here."


@dataclass(frozen=True)
class _NotOpened:
    why: str
    is_lost: bool = False
    """Its store can be read from here, and lacks what the step journaled."""


class WorkflowPreviewRun(PreviewRun):
    def __init__(self, state: Json, home: Home, preview_state: PreviewState) -> None:
        super().__init__(state)
        self._home = home
        self._preview_state = preview_state
        self._entries, self._shared_entries = step_entries.unpacked(state.get("entries"))
        self._opened: dict[str, StepRecorder | _NotOpened] = {}

    def diff_of(self, action: Action, kind: str | None = None) -> list[str] | None:
        recorder = self._recorder_of(action)
        if recorder is None:
            return None
        if isinstance(recorder, _NotOpened):
            return [recorder.why]
        return [
            line
            for stored in recorder.standing(None if kind == action.kind else kind)
            for line in reverter.diff_lines(recorder, stored)
        ]

    def _simulate(self, order: Order) -> tuple[Answer, Json | None]:
        answer, described = super()._simulate(order)
        if not (isinstance(order, Revert) and described and self.state.work):
            return answer, described
        action, kind = order.action, self.state.work.request.kind
        recorder = self._recorder_of(action)
        if isinstance(recorder, _NotOpened):
            described["stuck" if recorder.is_lost else "notes"].append(recorder.why)
        elif recorder:
            described = self._describe_effects(recorder, order, kind)
        if described["stuck"]:
            return RevertReport(failed=EffectPart(), problem=described["stuck"][0]), described
        if action.effect and action.effect.undeclared and kind in (None, action.kind):
            answer = undeclared_report(action.effect)  # It stays stuck, even if all its effects would go.
            described["stuck"].append(answer.problem)
        return answer, described

    def _describe_effects(self, recorder: StepRecorder, order: Revert, kind: str | None) -> Json:
        action = order.action
        own_undo = action.effect and kind in (None, action.kind) and action.effect.compensation
        described = {**described_as(action), "notes": [f"undo: {own_undo}"] if own_undo else []}
        for found in reversed(recorder.standing(None if kind == action.kind else kind)):
            stored = reverter.load_when_ended(recorder, found.ref, timeout=0)
            if not (stored.irreversible and own_undo):
                seen = reverter.preview_effect(recorder, stored, action.moves, False, order.force, self._preview_state)
                if seen.lacks_credential:  # The worker has an environment of its own.
                    described["notes"] += [f"{stored.summary}: it cannot be checked from here. {seen.problem}"]
                    continue
                described["effects"] += seen.will
                described["stuck"] += [f"{stored.summary}: {seen.problem}"] if seen.problem else []
        return described

    def _recorder_of(self, action: Action) -> StepRecorder | _NotOpened | None:
        """Open what an action's step has journaled, or say why that cannot be done."""
        if action.effect is None or action.effect.kinds is None:
            return None
        key = action.effect.ref.removeprefix(names.STEP_REF)
        if key not in self._opened:
            try:
                self._opened[key] = self._open(key)
            except TakebackError as error:
                is_lost = error.code == names.NOT_IN_STORE
                why = error.reason if is_lost else f"What it journaled cannot be looked at from here. {error.reason}"
                self._opened[key] = _NotOpened(why, is_lost)
        return self._opened[key]

    def _open(self, key: str) -> StepRecorder | _NotOpened:
        entries = self._entries.get(key)
        if entries is None:  # The run has archived the step. Its store is that of the others.
            addresses = (step_entries.store_of(each) for each in self._entries.values() if each)
            if address := next(filter(None, addresses), None):
                place = StepPlace(self.state.setup.key, key, store=open_store(address))
                entries = {name: address for name in place.read(False) if name.startswith(step_entries.IN_STORE)}
        if not (entries and step_entries.travels(entries)):
            recorder = StepRecorder.for_preview(self._home, key)
            if recorder.folder.exists():
                return recorder
            return _NotOpened(_TOO_OLD if self._entries and not entries else _ELSEWHERE)
        address = step_entries.store_of(entries)
        if address and self.state.closed:
            return _NotOpened("What it journaled was deleted from the store when the run closed.")
        if store := open_store(address) if address else None:
            store.check_exists()
        place = StepPlace(self.state.setup.key, key, entries, store, ask_run=self._shared_entries.get)
        return self._preview_state.enter_context(closing(TravellingRecorder.for_order(place, None)))
