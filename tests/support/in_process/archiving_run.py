"""A pure `Run` whose host archives, and that continues as new whenever it can."""

from support.in_process.pure_run import PureRun
from takeback.contract.model.journal import Archive
from takeback.contract.model.orders import (
    ArchiveMatches,
    EndStage,
    LoadSegment,
    PrecheckReport,
    RevertSeveral,
    RevertSeveralReport,
    RunPrecheck,
    SearchArchive,
)
from takeback.contract.model.reports import Done, OrderFailed, Precheck, SegmentLoaded
from takeback.contract.model.state import RunState
from takeback.contract.rules import archiving
from takeback.contract.rules.revert import archive_lookup, stages
from takeback.contract.rules.revert.precheck import PrecheckOrders
from takeback.contract.run import Run


class ArchivingRun(PureRun):
    """Action aN has changed the path `fM`, where M is N modulo 3."""

    def __init__(self, **options):
        super().__init__(**options)
        self.store, self.unreadable, self.moves, self.events = {}, set(), [], []
        self.largest_state = self.crossings = 0
        self.breaks, self.most_at_a_time = lambda order: False, None

    def take(self, step):
        self.events += step.events
        return super().take(step)

    def cross(self, everything=True):
        work = self.state.work
        while archive := archiving.next_archive(self.state, lambda a: not everything and stages.is_pending(work, a)):
            self.store[ref := str(len(self.store))] = archive.model_dump_json()
            archiving.drop(self.state, archive, ref)
        if everything:
            carried = self.state.model_dump_json(by_alias=True)
            self.largest_state, self.crossings = max(self.largest_state, len(carried)), self.crossings + 1
            self.run = Run(RunState.model_validate_json(carried))

    def archive(self, ref):
        return Archive.model_validate_json(self.store[ref])

    def whole_journal(self):
        journal = self.state.journal.model_copy(deep=True)
        journal.absorb({segment.ref: self.archive(segment.ref) for segment in journal.segments})
        return journal

    def look_into(self, ask):
        orders = PrecheckOrders(self.state, ask, archive_lookup.may_need_stages(self.state, ask))
        while orders.order:
            orders.take(self.carry_out(orders.order))
        return orders.result

    def carry_out(self, order):
        if self.breaks(order) or (isinstance(order, LoadSegment) and order.ref in self.unreadable):
            return OrderFailed(reason="It broke.")
        match order:
            case LoadSegment():
                self.report(SegmentLoaded(ref=order.ref, archive=self.archive(order.ref)))
            case EndStage():
                self.cross(everything=len(self.orders) % 3 == 0)
            case RunPrecheck():
                matching = [id for id, _ in order.question.actions if path_of(id) in order.question.paths]
                return PrecheckReport(findings=Precheck(matching=matching))
            case SearchArchive():
                return self.search(order)
            case RevertSeveral():
                return RevertSeveralReport(
                    results=[self.carry_out(each) for each in order.singly()[: self.most_at_a_time]]
                )
            case _:
                if hasattr(order, "redo"):
                    self.moves.append(order.action.id)
                return super().carry_out(order)
        return Done()

    def search(self, wanted):
        holder = None
        for ref in sorted(wanted.segments, key=lambda ref: [c.number for c in self.archive(ref).checkpoints]):
            archive = self.archive(ref)
            names = [name for each in archive.checkpoints for name in (each.id, each.label)]
            if wanted.checkpoint in names or wanted.action in [action.id for action in archive.actions]:
                holder = ref
        return ArchiveMatches(holder=holder)

    @property
    def confirmation(self):
        return next(event.payload for event in reversed(self.events) if event.payload.get("phase") == "confirmed")


def path_of(id):
    return f"f{int(id[1:]) % 3}"
