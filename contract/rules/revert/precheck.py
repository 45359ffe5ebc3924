"""The read-only orders that a request needs before it is decided. A run's workflow and a preview both follow them."""

from collections.abc import Generator

from takeback.contract.model.orders import LoadSegment, PrecheckReport, RunPrecheck, SearchArchive
from takeback.contract.model.reports import Answer, Precheck
from takeback.contract.model.state import ParsedRequest, RunState
from takeback.contract.rules.revert import archive_lookup, selection

PrecheckOrder = SearchArchive | LoadSegment | RunPrecheck


class PrecheckOrders:
    """Gives the orders one at a time. Carry out `order` and pass its answer to `take`, until `order` is None."""

    def __init__(self, run: RunState, parsed: ParsedRequest, in_stages: bool) -> None:
        self._orders = archive_lookup.staged_precheck(run, parsed) if in_stages else _plain_precheck(run, parsed)
        self.order: PrecheckOrder | None = None
        self.result = Precheck()
        self.take(None)

    def take(self, answer: Answer | None) -> None:
        try:
            self.order = self._orders.send(answer)
        except StopIteration as end:
            self.order = None
            self.result = end.value


def _plain_precheck(run: RunState, parsed: ParsedRequest) -> Generator[PrecheckOrder, Answer | None, Precheck]:
    """Load every archived segment that the request needs, and then inspect the stored effects."""
    while segment := selection.segment_to_load(run, parsed):
        yield LoadSegment(ref=segment.ref)
    if not (query := selection.precheck_query(run, parsed)):
        return Precheck()
    answer = yield RunPrecheck(question=query)
    assert isinstance(answer, PrecheckReport)
    return answer.findings
