"""Registers the queries of a plugin's run. They still answer, by a replay, after it was terminated or timed out."""

from collections.abc import Callable

from temporalio import workflow

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.plugin import step_entries, step_views
from takeback.contract.plugin.carryover import CHUNK_SIZE, Carryover, attach_archived_steps, compress
from takeback.contract.plugin.finishing import pending_step
from takeback.contract.run import Run
from takeback.contract.views.status import events_page, status_of
from takeback.workflows.messages.inbox import decode
from takeback.workflows.sdk.internals import set_raw_query_handler
from takeback.workflows.sdk.waiting import now

_EVENTS_IN_STATE = 100
"""The result of a revert takes from these what was said of each action at the time."""


def set_query_handlers(current: Callable[[], Carryover | None], more: Callable[[Json], Json] = lambda _: {}) -> None:
    """Register the handlers. `current` gives the run's state, and `more` adds to its status.

    A query with `{"ended": HOW}` answers for the run as a keeper would find it.
    """

    def fields(query: tuple[object, ...]) -> Json:
        return asked if isinstance(asked := decode(query), dict) else {}

    def carryover(query: tuple[object, ...] = ()) -> Carryover:
        if (found := current()) is None:
            raise RuntimeError(f"takeback: the run is {names.MOVING}. Ask again.")
        if isinstance(how := fields(query).get("ended"), str):
            found = Carryover.unpack(found.pack())
            step_views.orphan(found, how, now())
            attach_archived_steps(found)
        return found

    def status(*query: object) -> Json:
        found = carryover(query)
        own = step_views.host_status(found.state, found.book) | ({} if found.state.over else more(fields(query)))
        return {**status_of(Run(found.state), workflow.info().workflow_id, fields(query)), **own}

    def state(*query: object) -> Json:
        found = carryover(query)
        # A long journal would not fit in the answer as it is.
        packed = compress(found.state.model_copy(update={"events": found.state.events[-_EVENTS_IN_STATE:]}))
        return {"packed": packed, "entries": step_entries.for_preview(found.book)}

    def entries(*query: object) -> dict[str, str]:
        step_log, asked = carryover().book, fields(query)
        if "key" in asked:
            return step_entries.of(step_log, asked["key"])
        return {name: text for name, text in step_log.shared_entries.items() if name == asked.get("name")}

    def holds(*query: object) -> Json | None:
        return pending_step(carryover(), decode(query))

    def events(*query: object) -> list[Json]:
        return events_page(carryover(query).state, fields(query))

    def chunk(*query: object) -> str:
        start = int(fields(query).get("index", 0)) * CHUNK_SIZE
        return carryover().pack()[start : start + CHUNK_SIZE]

    set_raw_query_handler(names.STATUS_QUERY, status)
    set_raw_query_handler(names.STATE_QUERY, state)
    set_raw_query_handler(names.ENTRIES_QUERY, entries)
    set_raw_query_handler(names.HOLDS_QUERY, holds)
    set_raw_query_handler(names.EVENTS_QUERY, events)
    set_raw_query_handler(names.CARRYOVER_QUERY, chunk)
