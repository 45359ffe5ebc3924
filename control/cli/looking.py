"""The commands that change nothing."""

from contextlib import suppress
from typing import TYPE_CHECKING

import click

from takeback.contract.errors import TakebackError
from takeback.control.cli.options import command, run_option, selector_options

if TYPE_CHECKING:
    from takeback.control.cli.session import Session

follow_option = click.option("--follow", "-f", is_flag=True, help="Go on printing as more comes.")


@command("ls", "takeback ls --needs-person", "takeback ls --query \"TakebackState = 'escalated'\"")
@click.option("--needs-person", is_flag=True, help="Only runs that wait for a person.")
@click.option("--query", metavar="Q", help="A Temporal visibility query.")
@click.option("--limit", type=click.IntRange(1), default=100, show_default=True, help="The most runs to list.")
async def ls(session: "Session", needs_person: bool, query: str | None, limit: int) -> None:
    """List runs, newest first."""
    from takeback.control.cli.views import local_time, styled_state

    screen, runs = session.screen, []
    if session.services.has_history:
        async with session.connect(worker=False) as operator:
            runs = await operator.runs(query, needs_person=needs_person, limit=limit)
    screen.result(runs)
    if not runs:
        return screen.note("No runs.")
    width = max(len("RUN"), *(len(run["runId"]) for run in runs))
    screen.line((f"{'RUN':<{width}}  {'STARTED':<19}  {'STATE':<12} {'NOW':<15} COMMAND", "dim"))
    for run in runs:
        state, style = styled_state(run["state"] or "")
        now = "closed" if run["closed"] else "needs a person" if run["needsPerson"] else run["agent"]["status"] or ""
        start = f"{run['runId']:<{width}}  {local_time(run['startedAt'])}  "
        screen.line(start, (f"{state:<12}", style), f" {now:<15} ", (run["label"] or "")[:60])
    if len(runs) == limit:
        screen.note(f"These are the newest {limit}. --limit shows more.")


@command("status", "takeback status", "takeback status --run my-run --json")
@run_option
async def status(session: "Session", run_id: str | None) -> None:
    """Show where a run stands, and what you can do."""
    from takeback.control.cli.shown import Shown
    from takeback.control.cli.views import show_status

    async with session.open_run(run_id, anywhere=True) as (operator, run_id):
        found = await operator.status(run_id)
    Shown(session.home).note(found)
    session.screen.result(found)
    show_status(session.screen, found, session.flag_for(run_id))


@command("log", "takeback log")
@run_option
async def log(session: "Session", run_id: str | None) -> None:
    """List a run's checkpoints, actions and requests, oldest first."""
    from collections import deque
    from datetime import datetime

    from takeback.control.cli.shown import Shown
    from takeback.control.cli.views import local_time, show_action, show_request
    from takeback.control.inspection import all_requests

    async with session.open_run(run_id) as (operator, run_id):
        found = await operator.status(run_id)  # First, so that it holds nothing newer than what is printed.
        async with session.replica(operator, run_id) as replica:
            if replica.state.setup.kind == "conversation":  # Its run hears of calls a second late.
                with suppress(TakebackError):
                    replica.catch_up()
            replica.unseal_all()
            requests = deque(await all_requests(operator, run_id))
    Shown(session.home).note(found)
    screen, journal = session.screen, replica.state.journal
    actions, checkpoints = [a.public() for a in journal.actions], [c.public() for c in journal.checkpoints]
    screen.result({"runId": run_id, "checkpoints": checkpoints, "actions": actions, "requests": list(requests)})
    marks = [(checkpoint.position, 0, checkpoint.public()) for checkpoint in journal.checkpoints]
    steps = [(action.position, 1, action.public()) for action in journal.actions]
    for _, is_action, item in sorted(marks + steps, key=lambda row: row[:2]):
        began = datetime.fromisoformat(item["startedAt" if is_action else "at"])
        while requests and datetime.fromisoformat(requests[0]["at"]) < began:
            show_request(screen, requests.popleft())
        if is_action:
            show_action(screen, item)
            continue
        name = item["id"] if item["id"] == item["label"] else f"{item['id']} {item['label']}"
        target = "  <- a bare rollback returns here" if item["id"] == journal.base else ""
        screen.line((f"checkpoint {name}", "bold yellow"), (f"  {local_time(item['at'])}{target}", "dim"))
    for request in requests:
        show_request(screen, request)
    if question := found.get("question"):
        screen.line((f"The agent asks: {question['text']}", "yellow"))


@command("diff", "takeback diff --stat", "takeback diff src/app.py", "takeback diff --kind sql")
@selector_options
@click.option("--stat", is_flag=True, help="Only the list of files and effects.")
@run_option
async def diff(
    session: "Session",
    paths: tuple[str, ...],
    action: str | list[str] | None,
    kind: str | None,
    stat: bool,
    run_id: str | None,
) -> None:
    """Show the changes of a run that are still in effect."""
    from takeback.control.cli.diff_view import show_diff, show_steps
    from takeback.control.diffs import actions_of
    from takeback.control.replica import Replica

    async with session.open_run(run_id) as (operator, run_id), session.replica(operator, run_id) as replica:
        chosen = actions_of(replica, action, kind)
        if not isinstance(replica, Replica):
            return show_steps(session.screen, replica, [] if paths else chosen, stat, kind)
        show_diff(session.screen, replica, chosen, session.absolute(paths), stat)


@command("events", "takeback events --follow --json")
@follow_option
@run_option
async def events(session: "Session", follow: bool, run_id: str | None) -> None:
    """Print a run's contract events, one a line."""
    from takeback.control.cli.shown import Shown
    from takeback.control.cli.views import show_event
    from takeback.control.operator import polling

    async with session.open_run(run_id, anywhere=True) as (operator, run_id):
        shown, last, version = 0, None, None
        async for _ in polling():
            found = await operator.status(run_id)
            if found["version"] != version:
                version = found["version"]
                for event in await operator.all_events(run_id, shown, last):
                    session.screen.result(event)
                    show_event(session.screen, event)
                    shown, last = shown + 1, event["id"]
                Shown(session.home).note(found)
            if not follow or found["closed"]:
                break


@command("output", "takeback output --follow")
@follow_option
@click.option("--transcript", is_flag=True, help="An agent's own stream, as it printed it.")
@run_option
async def output(session: "Session", follow: bool, transcript: bool, run_id: str | None) -> None:
    """Print what a run's command or agent has written, errors included.

    An agent's output also quotes the task and each message that it was sent, with who wrote it.
    """
    from datetime import UTC, datetime

    from takeback.control.cli.shown import Shown
    from takeback.control.cli.spool import Spool
    from takeback.control.operator import polling
    from takeback.control.sharing import can_move
    from takeback.supervision.launch import is_over

    stored = None if run_id else session.newest_run()
    if stored is None or can_move(stored):
        async with session.open_run(run_id) as (operator, run_id):
            stored = await operator.stored_run(run_id)
    spool = Spool(stored.transcript if transcript and stored.spec.job else stored.output, session.screen)
    shown = Shown(session.home)
    if follow and stored.spec.job:
        from takeback.control.cli.following import Follower

        shown.note_output(stored.spec.run_id, datetime.now(UTC), has_ended=False)
        await Follower(session, stored, spool, shown=shown).follow()
        return
    async for _ in polling(slowest=0.1):
        at, has_ended = datetime.now(UTC), is_over(stored.recorder.head())
        spool.print_more(last=has_ended or not follow)
        if has_ended or not follow:
            break
    shown.note_output(stored.spec.run_id, at, has_ended)
