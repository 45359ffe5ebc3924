"""A pure `Run` whose reverts move real files and rows, with no Temporal in between."""

from support.checks.trees import next_tick
from support.in_process.pure_run import PureRun
from takeback.activities import long_reverts
from takeback.contract.model.journal import Archive, EffectRef
from takeback.contract.model.orders import (
    EndStage,
    LoadSegment,
    PrecheckReport,
    Revert,
    RevertSeveral,
    RevertSeveralReport,
    RunPrecheck,
    SearchArchive,
)
from takeback.contract.model.reports import Began, Ended, OrderFailed, Precheck, RevertReport, SegmentLoaded
from takeback.contract.rules import archiving
from takeback.contract.rules.revert import archive_lookup, selection
from takeback.contract.rules.revert.precheck import PrecheckOrders
from takeback.control.client.revert_results import is_result_of_revert, result_in
from takeback.effects.revert import archive_search, dispatch
from takeback.effects.tracking.workspace import Workspace
from takeback.store.blobs.store import Blobs
from takeback.store.home import Home
from takeback.store.runs.stored_run import RunSpec, StoredRun

CUT_OFF = OrderFailed(reason="The machine is away.", may_have_redone=True)


def run_on(file_run):
    return StoredRun.create(Home(file_run.home), RunSpec("r", "r", str(file_run.path), command=["agent"]))


class HostedRun(PureRun):
    """`loses` may say that an order, or its answer, never arrives."""

    def __init__(self, stored):
        super().__init__()
        self.workspace, self.loses = Workspace(stored), lambda: None
        with stored.log.transaction() as log:
            self.workspace.note_identity(log)
        self.state.setup.key = stored.key
        self.launched()

    def result(self):
        """Of the latest revert, as every client makes it."""
        confirmation = next(each for each in reversed(self.state.events) if is_result_of_revert(each.public()))
        return result_in(self.state.wire(), Home(self.workspace.run.home.path), confirmation.public())

    def look_into(self, ask):
        question = selection.precheck_query(self.state, ask)
        return dispatch.inspect(self.workspace, question) if question else Precheck()

    def did(self, kind, ref):
        self.actions += 1
        self.report(Began(id=f"a{self.actions}", label="It", kind=kind))
        self.report(Ended(id=f"a{self.actions}", outcome="ok", effect=EffectRef(ref=ref)))

    def runs(self, file_run, script):
        ref = file_run.act(script).save()
        file_run.blobs.commit()
        self.did("files", ref)

    def records(self, agent):
        """As a supervisor does it, with the run's own snapshots."""
        next_tick()
        with self.workspace.run.log.transaction() as log:
            self.workspace.begin_action(log, "It")
            agent()
            self.workspace.record_changes(log, keep_counting=False)
            effect = next(entry["effect"] for entry in log.entries if entry["type"] == "ended")
        if effect:
            self.did("files", effect["ref"])

    def carry_out(self, order):
        if not isinstance(order, Revert):
            return super().carry_out(order)
        lost = self.loses()
        moved = lost != "the order" and dispatch.carry_out(self.workspace, order)
        return CUT_OFF.model_copy(update={"may_have_redone": order.redo}) if lost else moved


class ArchivingHostedRun(HostedRun):
    """It also carries out the orders of a long revert, and seals into the store at every chance."""

    def seal(self):
        with Blobs(self.workspace.run.home) as blobs:
            while archive := archiving.next_archive(self.state):
                archiving.drop(self.state, archive, blobs.put_json(archive.wire()))
            blobs.commit()

    def look_into(self, ask):
        orders = PrecheckOrders(self.state, ask, archive_lookup.may_need_stages(self.state, ask))
        while orders.order:
            orders.take(self.carry_out(orders.order))
        return orders.result

    def carry_out(self, order):
        match order:
            case LoadSegment():
                with Blobs(self.workspace.run.home) as blobs:
                    self.report(SegmentLoaded(ref=order.ref, archive=Archive.model_validate(blobs.get_json(order.ref))))
            case EndStage():
                self.seal()
            case SearchArchive():
                return archive_search.search(self.workspace, order)
            case RunPrecheck():
                return PrecheckReport(findings=dispatch.inspect(self.workspace, order.question))
            case RevertSeveral():
                results = long_reverts.revert_several(self.workspace.run, order.wire(), None)
                return RevertSeveralReport(results=[RevertReport.model_validate(each) for each in results])
        return super().carry_out(order)
