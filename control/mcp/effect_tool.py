"""What the tools that act outside the workspace share: the gate, one true order, and saying what was journaled."""

from abc import abstractmethod
from datetime import UTC, datetime

from takeback.contract import names
from takeback.contract.errors import TakebackError, explain
from takeback.contract.models import Json
from takeback.contract.text import LABEL_LIMIT, MESSAGE_LIMIT, clean
from takeback.control.mcp import own_call
from takeback.control.mcp.call import Call
from takeback.control.mcp.secrets import known_secrets
from takeback.control.mcp.tool import Tool
from takeback.effects.effect import Effect
from takeback.effects.ledger import RunLedger, chosen
from takeback.effects.workspace import Workspace
from takeback.store import effect_log
from takeback.store.effect_log import StoredEffect, family_of
from takeback.store.recorder import Transaction
from takeback.store.runs import StoredRun
from takeback.supervision import sparing


class _CallLedger(RunLedger):
    """It knows which of the log's effects are this call's."""

    def __init__(self, run: StoredRun) -> None:
        super().__init__(run)
        self.refs: list[str] = []

    def add(self, log: Transaction, effect: Effect, label: str, key: str) -> StoredEffect:
        stored = super().add(log, effect, label, key)
        self.refs.append(stored.ref)
        return stored


class EffectTool(Tool):
    @abstractmethod
    def act(self, call: Call) -> Json:
        """It imports its kind, whose extra may be missing."""

    @property
    def files_label(self) -> str | None:
        """For the files that it changes, if it may change any."""
        return None

    def doubt_about(self, stored: StoredEffect) -> str | None:
        """Why an undo would not take all of it back, though the journal does not call it irreversible."""
        return None

    async def perform(self, call: Call) -> Json:
        run = await call.run_to_change()
        ledger = _CallLedger(run)
        opened = self._record_before(ledger)
        token = chosen.set(lambda: ledger)
        try:
            return self.act(call)
        except (TakebackError, OSError):
            raise
        except Exception as error:  # A driver's or a service's own error.
            reason = clean(f"{type(error).__name__}: {error}", MESSAGE_LIMIT * 3, known_secrets(run))
            raise TakebackError("failed", reason) from error
        finally:
            chosen.reset(token)
            own = [effect_log.load(run.recorder, ref) for ref in ledger.refs]
            actions = [_told(stored, self.doubt_about(stored)) for stored in own]
            call.journaled = _summed_up(actions)
            try:
                call.journaled = _summed_up([*actions, *self._record_after(run, opened)])
            except (TakebackError, OSError) as error:
                own_call.abandon(run)
                call.screen.warn(f"The workspace's changes will be recorded later. {explain(error).reason}")
            await call.announce_log(run)

    def _record_before(self, ledger: RunLedger) -> str | None:
        """Its files get their place before the effect, so that an undo command finds them as they were left."""
        workspace = Workspace(ledger.run)
        with ledger.recorder.transaction() as log:
            ledger.check_gate()
            if ledger.run.attached:
                workspace.catch_up(log)
            else:
                sparing.record_so_far(workspace, log)
            label = ledger.clean(self.files_label or self.name, LABEL_LIMIT)
            if self.files_label or log.head.databases:
                own_call.begin(workspace, log, label)
            if self.files_label and log.head.snapshot and log.head.action is None:
                log.begin_action(label, names.FILES_KIND, self.name)
                return log.head.action
        return None

    def _record_after(self, run: StoredRun, opened: str | None) -> list[Json]:
        """What follows must not become part of an action that is older than the effect."""
        with run.recorder.transaction() as log:
            head, workspace = log.head, Workspace(run)
            if head.gate == "open" and opened and head.action == opened:
                workspace.cut(log)
            elif head.gate == "open" and (head.action or head.databases or self.files_label):
                sparing.split(workspace, log)
            own_call.end(workspace, log)
            ended = [(each["id"], each["effect"]) for each in log.entries if each["type"] == "ended" and each["effect"]]
        return [
            _told(effect_log.load(run.recorder, effect["ref"]))
            if effect_log.is_outside(effect["ref"])
            else {"id": id, "kind": names.FILES_KIND, "summary": effect["summary"], "reversible": True}
            for id, effect in ended
            if self.files_label or effect_log.is_outside(effect["ref"])
        ]


def _told(stored: StoredEffect, doubt: str | None = None) -> Json:
    told: Json = {"id": stored.id, "kind": family_of(stored.kind), "summary": stored.summary}
    told |= {"outcome": stored.outcome, "reversible": True}
    if why := (None if stored.empty else stored.irreversible) or doubt:
        return {**told, "reversible": False, "why": why}
    if stored.empty:
        return {**told, "summary": "It changed nothing."}
    if stored.due:
        is_held = datetime.fromisoformat(stored.due) > datetime.now(UTC)
        return {**told, "reversible": is_held, "reversibleUntil": stored.due}
    return told


def _summed_up(actions: list[Json]) -> Json:
    first = actions[0]["id"] if actions else None
    return {"actionId": first, "reversible": all(action["reversible"] for action in actions), "actions": actions}
