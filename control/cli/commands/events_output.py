"""`takeback events` and `output`: print or follow a run's events, and what its command has written."""

from typing import TYPE_CHECKING

import click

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


@command("output", "takeback output --follow")
@follow_option
@click.option("--transcript", is_flag=True, help="Print an agent's raw event stream instead.")
@run_option
async def output(session: "Session", follow: bool, transcript: bool, run_id: str | None) -> None:
    """Print what a run's command or agent has written.

    That includes standard error. An agent's output also quotes its task and each message that it was sent, with the
    sender's name.
    """
    from datetime import UTC, datetime

    from takeback.control.client.operator import polling
    from takeback.control.movable_runs import can_move
    from takeback.control.operations.seen_events import SeenEvents
    from takeback.control.output.stored_output import OutputPrinter
    from takeback.supervision.process.launch import is_over

    stored = None if run_id else session.newest_run()
    if stored is None or can_move(stored):
        async with session.open_run(run_id) as (operator, run_id):
            stored = await operator.stored_run(run_id)
    printer = OutputPrinter(stored.transcript if transcript and stored.spec.job else stored.output, session.screen)
    seen = SeenEvents(session.home)
    if follow and stored.spec.job:
        from takeback.control.operations.follow import RunFollower

        seen.note_output(stored.spec.run_id, datetime.now(UTC), has_ended=False)
        await RunFollower(session, stored, printer, seen=seen).follow()
        return
    async for _ in polling(slowest=0.1):
        at = datetime.now(UTC)
        has_ended = is_over(stored.log.state())
        printer.print_more(last=has_ended or not follow)
        if has_ended or not follow:
            break
    seen.note_output(stored.spec.run_id, at, has_ended)
