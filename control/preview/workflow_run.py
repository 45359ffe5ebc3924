"""The `PreviewRun` of a user's workflow. It can read what the steps journaled, if that is in this home."""

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.model.journal import Action
from takeback.contract.model.orders import Order, Revert
from takeback.contract.model.reports import Answer, EffectPart, RevertReport
from takeback.control.preview.base import PreviewRun, described_as
from takeback.effects.base.context import PreviewState
from takeback.effects.revert import reverter
from takeback.effects.revert.step_recorder import StepRecorder
from takeback.store.home import Home

_ELSEWHERE = "What it journaled is in the TAKEBACK_HOME of its worker, and cannot be looked at from here."


class WorkflowPreviewRun(PreviewRun):
    def __init__(self, state: Json, home: Home, preview_state: PreviewState) -> None:
        super().__init__(state)
        self._home = home
        self._preview_state = preview_state

    def diff_of(self, action: Action, kind: str | None = None) -> list[str] | None:
        recorder = self._recorder_of(action)
        if recorder is None:
            return None
        if not recorder.folder.exists():
            return [_ELSEWHERE]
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
        if not recorder.folder.exists():
            return answer, {**described, "notes": [*described["notes"], _ELSEWHERE]}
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

    def _recorder_of(self, action: Action) -> StepRecorder | None:
        if action.effect is None or action.effect.kinds is None:
            return None
        return StepRecorder.for_preview(self._home, action.effect.ref.removeprefix(names.STEP_REF))
