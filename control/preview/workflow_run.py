"""The `PreviewRun` of a user's workflow. It reads what the steps journaled, wherever the run keeps that."""

from contextlib import closing

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.model.journal import Action
from takeback.contract.model.orders import Order, Revert
from takeback.contract.model.reports import Answer, EffectPart, RevertReport
from takeback.contract.plugin import step_entries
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


class WorkflowPreviewRun(PreviewRun):
    def __init__(self, state: Json, home: Home, preview_state: PreviewState) -> None:
        super().__init__(state)
        self._home = home
        self._preview_state = preview_state
        self._entries, self._shared_entries = step_entries.unpacked(state.get("entries"))
        self._opened: dict[str, StepRecorder | str] = {}
        self._lost: set[str] = set()
        """The ids of the actions whose store can be read from here, and lacks what they journaled."""

    def diff_of(self, action: Action, kind: str | None = None) -> list[str] | None:
        recorder = self._recorder_of(action)
        if recorder is None:
            return None
        if isinstance(recorder, str):
            return [recorder]
        return [
            line
            for stored in recorder.standing(None if kind == action.kind else kind)
            for line in reverter.diff_lines(recorder, stored)
        ]

    def _simulate(self, order: Order) -> tuple[Answer, Json | None]:
        answer, described = super()._simulate(order)
        recorder = self._recorder_of(order.action) if isinstance(order, Revert) else None
        if not (isinstance(order, Revert) and recorder and described and self.state.work):
            return answer, described
        if isinstance(recorder, str) and order.action.id in self._lost:
            return RevertReport(failed=EffectPart(), problem=recorder), {**described, "stuck": [recorder]}
        if isinstance(recorder, str):
            return answer, {**described, "notes": [*described["notes"], recorder]}
        action = order.action
        kind = self.state.work.request.kind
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
        return RevertReport(failed=EffectPart(), problem=described["stuck"][0]) if described[
            "stuck"
        ] else answer, described

    def _recorder_of(self, action: Action) -> StepRecorder | str | None:
        """Open what an action's step has journaled, or say why that cannot be done."""
        if action.effect is None or action.effect.kinds is None:
            return None
        key = action.effect.ref.removeprefix(names.STEP_REF)
        if key not in self._opened:
            try:
                self._opened[key] = self._open(key)
            except TakebackError as error:
                if error.code == names.NOT_IN_STORE:
                    self._lost.add(action.id)
                    self._opened[key] = error.reason
                else:
                    self._opened[key] = f"What it journaled cannot be looked at from here. {error.reason}"
        return self._opened[key]

    def _open(self, key: str) -> StepRecorder | str:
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
            return _TOO_OLD if self._entries and not entries else _ELSEWHERE
        address = step_entries.store_of(entries)
        if address and self.state.closed:
            return "What it journaled was deleted from the store when the run closed."
        if store := open_store(address) if address else None:
            store.check_exists()
        place = StepPlace(self.state.setup.key, key, entries, store, ask_run=self._shared_entries.get)
        return self._preview_state.enter_context(closing(TravellingRecorder.for_order(place, None)))
