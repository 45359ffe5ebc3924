"""The base class of tools that act outside the workspace.

It checks the gate, keeps the journal in order, and says what was journaled.
"""

from abc import abstractmethod
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import takewhile

from takeback.contract import names
from takeback.contract.errors import TakebackError, explain
from takeback.contract.json_type import Json
from takeback.contract.text import LABEL_LIMIT
from takeback.control.mcp import call_tracking
from takeback.control.mcp.call import McpCall
from takeback.control.mcp.tools.base import McpTool
from takeback.control.mcp.tools.effect_process import effect_process
from takeback.control.mcp.tools.effect_worker import EffectJob
from takeback.effects.base.recorder import RunRecorder
from takeback.effects.tracking import mcp_calls
from takeback.effects.tracking.workspace import Workspace
from takeback.store.runs import effect_log
from takeback.store.runs.effect_log import StoredEffect, base_kind
from takeback.store.runs.stored_run import StoredRun
from takeback.supervision.process import pause_for_revert

DEFAULT_TIMEOUT = 60


class EffectTool(McpTool):
    @abstractmethod
    def work(self, call: McpCall) -> Callable[[], Json]:
        """Return what the effect process is to call: a function of `effect_jobs`, with its arguments."""

    @property
    def time_limit(self) -> float:
        return DEFAULT_TIMEOUT

    @property
    def files_label(self) -> str | None:
        """The label for the action that holds its file changes, if it may make any."""
        return None

    def why_not_reversible(self, stored: StoredEffect) -> str | None:
        """Say why an undo would not take all of an effect back, though the journal does not call it irreversible."""
        return None

    async def perform(self, call: McpCall) -> Json:
        run = await call.run_to_change()
        job = EffectJob(run.home.path, run.key, self.work(call))
        process = effect_process()
        try:
            with mcp_calls.in_flight(run) as is_asked_to_end:
                opened = self._record_before(RunRecorder(run))
                first_batch = run.log.state().batch
                try:
                    return process.perform(job, call.queued.reasons_to_stop(self.time_limit, is_asked_to_end))
                finally:
                    self._record_outcome(call, run, _effects_of(process.id, run, first_batch), opened)
        finally:
            await call.announce_log(run)

    def _record_outcome(self, call: McpCall, run: StoredRun, own: list[StoredEffect], opened: str | None) -> None:
        """Record what the call has changed in the workspace, and say what was journaled."""
        actions = [_described(stored, self.why_not_reversible(stored)) for stored in own]
        call.journaled = _summed_up(actions)
        try:
            call.journaled = _summed_up([*actions, *self._record_after(run, opened)])
        except (TakebackError, OSError) as error:
            call_tracking.abandon(run)
            call.screen.warn(f"The workspace's changes will be recorded later. {explain(error).reason}")

    def _record_before(self, recorder: RunRecorder) -> str | None:
        """Journal the file changes so far, and return the id of the action opened for the tool's own, if any.

        They must come before the effect, so that an undo command finds the files as they were left.
        """
        workspace = Workspace(recorder.run)
        with recorder.log.transaction() as log:
            recorder.check_gate()
            if recorder.run.attached:
                workspace.catch_up(log)
            else:
                pause_for_revert.record_so_far(workspace, log)
            label = recorder.clean(self.files_label or self.name, LABEL_LIMIT)
            if self.files_label or log.state.databases:
                call_tracking.begin(workspace, log, label)
            is_between_actions = log.state.snapshot and log.state.action is None
            if self.files_label and is_between_actions:
                log.begin_action(label, names.FILES_KIND, self.name)
                return log.state.action
        return None

    def _record_after(self, run: StoredRun, opened: str | None) -> list[Json]:
        """End the open action, so that what follows does not become part of one that is older than the effect."""
        with run.log.transaction() as log:
            state = log.state
            workspace = Workspace(run)
            may_have_changes = state.action or state.databases or self.files_label
            is_own_action = opened and state.action == opened
            if state.gate == "open" and is_own_action:
                workspace.record_changes(log)
            elif state.gate == "open" and may_have_changes:
                pause_for_revert.split(workspace, log)
            call_tracking.end(workspace, log)
            ended = [(each["id"], each["effect"]) for each in log.entries if each["type"] == "ended" and each["effect"]]
        return [
            _described(effect_log.load(run.log, effect["ref"]))
            if effect_log.is_outside(effect["ref"])
            else {"id": id, "kind": names.FILES_KIND, "summary": effect["summary"], "reversible": True}
            for id, effect in ended
            if self.files_label or effect_log.is_outside(effect["ref"])
        ]


def _effects_of(process: str | None, run: StoredRun, after_batch: int) -> list[StoredEffect]:
    """Return the effects that a process has begun since, oldest first. Those that it was killed in are ended."""
    if run.log.state().effects:
        with run.log.transaction() as log:
            effect_log.end_orphans(run.log, log)
    heads = takewhile(lambda state: state["batch"] > after_batch, (batch["head"] for batch in run.log.backwards()))
    refs = [ref for state in [*heads][::-1] for ref, owner in state.get("effects", {}).items() if owner == process]
    return [effect_log.load(run.log, ref) for ref in dict.fromkeys(refs)]


def _described(stored: StoredEffect, why_not: str | None = None) -> Json:
    described: Json = {"id": stored.id, "kind": base_kind(stored.kind), "summary": stored.summary}
    described |= {"outcome": stored.outcome, "reversible": True}
    if why := (None if stored.empty else stored.irreversible) or why_not:
        return {**described, "reversible": False, "why": why}
    if stored.empty:
        return {**described, "summary": "It changed nothing."}
    if stored.due:
        is_held = datetime.fromisoformat(stored.due) > datetime.now(UTC)
        return {**described, "reversible": is_held, "reversibleUntil": stored.due}
    return described


def _summed_up(actions: list[Json]) -> Json:
    first = actions[0]["id"] if actions else None
    return {"actionId": first, "reversible": all(action["reversible"] for action in actions), "actions": actions}
