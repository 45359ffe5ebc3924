"""Queries that still answer once a workflow has been terminated or has timed out, by a replay of its history."""

from temporalio import workflow

from takeback.contract import names, steps
from takeback.contract.models import Json
from takeback.contract.parcel import PIECE_SIZE, Parcel
from takeback.contract.run import Run
from takeback.contract.status import events_page, status_of
from takeback.workflows.inbox import decode, undecoded
from takeback.workflows.step_host import StepHost
from takeback.workflows.waiting import now


def answer_queries(host: StepHost) -> None:
    """With `{"ended": HOW}`, each answers for the run as a keeper would find it."""

    def fields(query: tuple[object, ...]) -> Json:
        return asked if isinstance(asked := decode(query), dict) else {}

    def parcel(query: tuple[object, ...]) -> Parcel:
        if not isinstance(how := fields(query).get("ended"), str):
            return host.parcel
        copy = Parcel.unpack(host.parcel.pack())
        steps.orphan(copy, how, now())
        return copy

    def status(*query: object) -> Json:
        found = parcel(query)
        return {
            **status_of(Run(found.state), workflow.info().workflow_id),
            **steps.host_status(found.state, found.book),
        }

    def state(*query: object) -> Json:
        found = parcel(query).state
        return found.model_copy(update={"events": found.events[-1:]}).wire()

    def piece(*query: object) -> str:
        start = int(fields(query).get("index", 0)) * PIECE_SIZE
        return host.parcel.pack()[start : start + PIECE_SIZE]

    workflow.set_query_handler(names.STATUS_QUERY, undecoded(status))
    workflow.set_query_handler(names.STATE_QUERY, undecoded(state))
    workflow.set_query_handler(names.PARCEL_QUERY, undecoded(piece))
    workflow.set_query_handler(
        names.EVENTS_QUERY, undecoded(lambda *query: events_page(parcel(query).state, fields(query)))
    )
