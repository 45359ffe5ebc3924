"""`takeback status`: show where a run stands."""

from typing import TYPE_CHECKING

from takeback.control.cli.options import command, run_option

if TYPE_CHECKING:
    from takeback.control.operations.session import Session


@command("status", "takeback status", "takeback status --run my-run --json")
@run_option
async def status(session: "Session", run_id: str | None) -> None:
    """Show a run's state, and what you can do next."""
    from takeback.control.operations import earlier_runs
    from takeback.control.operations.seen_events import SeenEvents
    from takeback.control.output.run import show_status

    if starting := session.starting_run(run_id):
        progress = {"done": starting.done, "total": starting.total}
        told = {"runId": starting.run_id, "workspace": starting.workspace, "firstCheckpoint": progress}
        session.screen.result({**told, "state": "acted", "agent": {"status": "starting"}, "can": []})
        return session.screen.line(starting.description)
    async with session.open_run(run_id, anywhere=True) as (operator, chosen):
        found = await operator.status(chosen)
        SeenEvents(session.home).note(found)
        session.screen.result(found)
        show_status(session.screen, found, session.flag_for(chosen))
        await earlier_runs.mention(session, operator, run_id)
