"""Notifies people that a run needs them. A channel that fails delays neither the run nor the other channels."""

import asyncio
from collections.abc import Callable

from temporalio import workflow
from temporalio.exceptions import FailureError

from takeback.contract.json_type import Json
from takeback.contract.model.reports import Noticed
from takeback.contract.model.state import RunState
from takeback.contract.views.alert import cause_in, headline_in
from takeback.workflows.host_interface import Host, cause_of
from takeback.workflows.sdk.waiting import until


async def send_alerts(state: RunState, host: Host, status_now: Callable[[], Json]) -> None:
    """Notify every channel whenever the run has a failure or a stuck action that nobody has been told of."""

    async def notify(channel: str, status: Json, event_id: str) -> None:
        try:
            await host.notify({"channel": channel, "status": status, "eventId": event_id})
        except FailureError as error:
            host.report(Noticed(text=f"A notification was not delivered: {cause_of(error).reason}"))

    while True:
        await until(lambda: state.untold and not (state.work or state.follow_up or host.is_leaving))
        event_id = state.untold
        assert event_id
        has_given_up = any(event.id == event_id and event.payload.get("wasOwed") for event in state.events)
        person_knows = not has_given_up and (state.state == "taken-over" or (state.failure and state.failure.cancelled))
        # A failure that the policy has rolled back needs nobody, but the work is not done and nobody knows yet.
        needs_alert = state.needs_person or (state.failure_is_settled and not state.closed)
        if needs_alert and not person_knows:
            status = status_now()
            workflow.logger.warning("Run %r %s: %s", status["runId"], headline_in(status), cause_in(status))
            await asyncio.gather(*(notify(channel, status, event_id) for channel in host.channels))
        # Cleared last, so that the next history repeats an alert that continue-as-new cut off.
        if state.untold == event_id:
            state.untold = None
