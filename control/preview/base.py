"""`PreviewRun`, a local copy of a run, for reading its whole journal and for trying a request out."""

from collections.abc import Collection, Iterable, Iterator

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.model.base import Event, RunEvent
from takeback.contract.model.journal import Action
from takeback.contract.model.orders import (
    EndStage,
    LoadSegment,
    Order,
    PrecheckReport,
    Revert,
    RevertSeveral,
    RevertSeveralReport,
    RunPrecheck,
    SearchArchive,
)
from takeback.contract.model.payload_redaction import redacted_request
from takeback.contract.model.reports import Answer, Done, EffectPart, Held, Precheck, RevertReport
from takeback.contract.model.state import ParsedRequest, RunState
from takeback.contract.rules.revert import (
    archive_lookup,
    found_databases,
    hosts,
    remaining_migrations,
    selection,
    stages,
)
from takeback.contract.rules.revert.precheck import PrecheckOrders
from takeback.contract.run import Decision, Run
from takeback.store.runs.log import now

ACTIONS_PREVIEWED = 2000
"""A preview ends with the stage in which it passes this many."""


def described_as(action: Action, problem: str | None = None) -> Json:
    stuck = [problem] if problem else []
    named = {"id": action.id, "label": action.label, "kind": action.kind}
    return {**named, "paths": [], "git": [], "refs": [], "gitLines": [], "effects": [], "stuck": stuck, "notes": []}


class PreviewRun:
    """A copy that follows the real run's rules, because it holds a `Run` too. This base class needs no store."""

    for_viewer = False

    def __init__(self, state: Json) -> None:
        self.run = Run(RunState.model_validate(state))
        self.state = self.run.state

    def load_archive(self) -> None:
        return None

    def catch_up(self) -> None:
        return None

    def continue_from(self, other: "PreviewRun | None") -> None:
        """Try requests out as if those that were tried on another run had been carried out."""
        return None

    def kept_during(self, actions: Iterable[Action], replaced: Collection[str] = ()) -> list[Json]:
        """List what other processes changed during some actions, apart from paths that force has `replaced`."""
        return []

    def events_from(self, id: str) -> list[Event]:
        """Return that event and all later ones. If it is no longer available, return all that are."""
        events: list[Event] = []
        for batch in self._event_batches():
            start = next((index for index, event in enumerate(batch) if event.id == id), None)
            events[:0] = batch[start:]
            if start is not None:
                break
        return events

    def _event_batches(self) -> Iterator[list[RunEvent]]:
        """Yield the run's events in batches, newest batch first."""
        yield self.state.events

    def check(self, command: names.Command, fields: Json) -> Decision:
        """Try a request out. Raises the refusal that the real run would give."""
        can = [names.spelling(each) for each in self.run.can()]
        parsed = self.run.screen(command, redacted_request(fields), now())
        step = (
            self.run.decide(parsed, self.precheck(parsed), now())
            if isinstance(parsed, ParsedRequest)
            else Decision(reply=parsed)
        )
        if step.reply and not step.reply.accepted:
            raise TakebackError(step.reply.code, step.reply.reason or "", can)
        return step

    def preview(self, command: names.Command, fields: Json) -> Json:
        """Return what a revert would do."""
        step = self.check(command, fields)
        keeps_agent_running = self.state.work is not None and self.state.work.spares
        stops_agent = not keeps_agent_running and (self.state.agent_live or bool(self.state.leftovers))
        actions: list[Json] = []
        journal = self.state.journal
        work = self.state.work
        order = step.order
        standing = [action for action in journal.actions if action.status != "reverted" and command != "redo"]
        while order and (answer := self._dry_run(order, actions)):
            order = self.run.report(answer, now()).order
        more = stages.left_to_do(self.state, work) if order and work else 0
        target = journal.by_id(work.checkpoint_id if work else journal.base) if command == "rollback" else None
        tried = {action["id"] for action in actions}
        if work and work.stages:
            failed = set(work.stages.failed)
            left_out = [action for action in journal.actions if action.id in failed]
        else:
            left_out = journal.stuck_since_base if target else [journal.get(id) for id in work.staying] if work else []
        actions += [described_as(action, action.problem) for action in left_out if action.id not in tried]
        for action in selection.shared(journal, target) if target else ():
            actions.append(described_as(action, selection.why_shared_stays(action)))
        left = [action for action in journal.actions if action.id in tried]
        taken = {action.id for action in journal.actions if work and action.reverted_by == work.revert}
        meant = [action for action in standing if action.status == "reverted" or action.id in tried]
        replaced = {each["path"] for action in actions for each in action["paths"]} if fields.get("force") else ()
        return {
            "dryRun": True,
            "runId": self.state.setup.run_id,
            "command": command,
            "checkpoint": target.public() if target else None,
            "attached": self.state.setup.attached,
            **({"conversation": True} if self.state.setup.kind == "conversation" else {}),
            "inWorkflow": self.state.setup.in_workflow,
            **({"watch": self.state.watch} if self.state.watch else {}),
            "stopsAgent": stops_agent,
            "actions": actions,
            "kept": self.kept_during(meant, replaced),
            "foundUndo": found_databases.undo_for(journal, left),
            "migrationsLeft": [] if command == "redo" or more else remaining_migrations.migrations_left(journal, taken),
            "hosts": hosts.hosts_of(meant),
            "allHostsKnown": hosts.are_all_hosts_known(journal, meant),
            **({"more": more} if more else {}),
        }

    def _dry_run(self, order: Order, actions: list[Json]) -> Answer | None:
        """Answer an order as a host would, and describe it in `actions`.

        None where the preview ends before the revert does.
        """
        if isinstance(order, SearchArchive | LoadSegment | RunPrecheck):
            return self._read(order)
        if isinstance(order, EndStage):
            return Done() if len(actions) < ACTIONS_PREVIEWED else None
        simulated = [self._simulate(each) for each in (order.singly() if isinstance(order, RevertSeveral) else [order])]
        actions += [described for _, described in simulated if described]
        if isinstance(order, RevertSeveral):
            return RevertSeveralReport(results=[answer for answer, _ in simulated if isinstance(answer, RevertReport)])
        return simulated[0][0]

    def diff_of(self, action: Action, kind: str | None = None) -> list[str] | None:
        """Return the diff of an effect outside the workspace."""
        return None

    def precheck(self, parsed: ParsedRequest) -> Precheck:
        # A workflow's run has no store to inspect, so only a revert in stages has anything to look up.
        return self._run_precheck(parsed) if archive_lookup.may_need_stages(self.state, parsed) else Precheck()

    def _run_precheck(self, parsed: ParsedRequest) -> Precheck:
        orders = PrecheckOrders(self.state, parsed, archive_lookup.may_need_stages(self.state, parsed))
        while orders.order:
            if (answer := self._read(orders.order)) is None:
                reason = f"{parsed.request.action} is too far back for a preview. The request itself can reach it."
                raise TakebackError("too_far", reason)
            orders.take(answer)
        return orders.result

    def _read(self, order: SearchArchive | LoadSegment | RunPrecheck) -> Answer | None:
        """Answer an order that only reads. None for a workflow's archived steps, which only its worker can fetch."""
        return PrecheckReport(findings=Precheck()) if isinstance(order, RunPrecheck) else None

    def _simulate(self, order: Order) -> tuple[Answer, Json | None]:
        if not isinstance(order, Revert):
            return Held(), None
        action = order.action
        notes = [action.effect.summary] if action.effect else []
        if action.outcome in ("running", "unknown"):
            notes.append("Its outcome is not known. If it may still land, it stays stuck after its compensation.")
        return RevertReport(taken=EffectPart(for_good=True)), {**described_as(action), "notes": notes}
