"""`takeback events`: print a run's events."""

from typing import TYPE_CHECKING

from takeback.control.cli.options import command, follow_option, run_option

if TYPE_CHECKING:
    from takeback.control.operations.session import Session


@command("events", "takeback events --follow --json")
@follow_option
@run_option
async def events(session: "Session", follow: bool, run_id: str | None) -> None:
    """Print a run's events, one per line.

    An event is recorded for each action, failure, request and result.
    """
    from takeback.control.client.operator import polling
    from takeback.control.operations.seen_events import SeenEvents
    from takeback.control.output.run import show_event

    async with session.open_run(run_id, anywhere=True) as (operator, run_id):
        shown = 0
        last = None
        version = None
        async for _ in polling():
            found = await operator.status(run_id)
            if found["version"] != version:
                version = found["version"]
                for event in await operator.all_events(run_id, shown, last):
                    session.screen.result(event)
                    show_event(session.screen, event)
                    shown = shown + 1
                    last = event["id"]
                SeenEvents(session.home).note(found)
            if not follow or found["closed"]:
                break
