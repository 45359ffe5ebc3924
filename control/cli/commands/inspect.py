"""The commands that change nothing."""

from contextlib import suppress
from typing import TYPE_CHECKING

import click

from takeback.contract.errors import TakebackError
from takeback.control.cli.options import command, run_option, selector_options

if TYPE_CHECKING:
    from takeback.control.cli.session import Session
    from takeback.control.client.local import LocalOperator

follow_option = click.option("--follow", "-f", is_flag=True, help="Go on printing as more comes.")


@command("ls", "takeback ls --needs-person", "takeback ls --query \"TakebackState = 'escalated'\"")
@click.option("--needs-person", is_flag=True, help="Only runs that wait for a person.")
@click.option("--query", metavar="Q", help="A Temporal visibility query.")
@click.option("--limit", type=click.IntRange(1), default=100, show_default=True, help="The most runs to list.")
async def ls(session: "Session", needs_person: bool, query: str | None, limit: int) -> None:
    """List runs, newest first."""
    from takeback.contract.text import fitted
    from takeback.control.cli.output import state as state_words
    from takeback.control.cli.output.run import local_time, short_folder

    screen, runs = session.screen, []
    if session.services.has_history:
        async with session.connect(worker=False) as operator:
            runs = await operator.runs(query, needs_person=needs_person, limit=limit)
    screen.result(runs)
    if not runs:
        return screen.note("No runs.")
    states = [state_words.of_listed(run) for run in runs]
    rows = [("RUN", "STARTED", "STATE", "FOLDER", "WHAT")]
    for run, (state, _) in zip(runs, states, strict=True):
        folder = short_folder(run["workspace"] or "")
        rows.append((run["runId"], local_time(run["startedAt"]), state, folder, fitted(run["label"] or "", 60)))
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    for row, style in zip(rows, [None, *(style for _, style in states)], strict=True):
        id, started, state, folder, _ = map(str.ljust, row, widths)
        if style is None:
            screen.line((id + started + state + folder + row[-1], "dim"))
        else:
            screen.line(id, started, (state, style), folder, row[-1])
    if len(runs) == limit:
        screen.note(f"These are the newest {limit}. --limit shows more.")


@command("status", "takeback status", "takeback status --run my-run --json")
@run_option
async def status(session: "Session", run_id: str | None) -> None:
    """Show where a run stands, and what you can do."""
    from takeback.control.cli.flows.seen_events import Shown
    from takeback.control.cli.output.run import show_status

    if starting := session.starting_run(run_id):
        progress = {"done": starting.done, "total": starting.total}
        told = {"runId": starting.run_id, "workspace": starting.workspace, "firstCheckpoint": progress}
        session.screen.result({**told, "state": "acted", "agent": {"status": "starting"}, "can": []})
        return session.screen.line(starting.description)
    async with session.open_run(run_id, anywhere=True) as (operator, chosen):
        found = await operator.status(chosen)
        Shown(session.home).note(found)
        session.screen.result(found)
        show_status(session.screen, found, session.flag_for(chosen))
        await _mention_earlier_run(session, operator, run_id)


async def _mention_earlier_run(session: "Session", operator: "LocalOperator", given: str | None) -> None:
    if given is None and not session.screen.as_json:
        from takeback.control.cli.flows import earlier_runs

        if hint := await earlier_runs.hint(session, operator, given):
            session.screen.note(hint)


@command("log", "takeback log")
@run_option
async def log(session: "Session", run_id: str | None) -> None:
    """List a run's checkpoints, actions and requests, oldest first."""
    from collections import deque
    from datetime import datetime

    from takeback.contract.model.state import ParsedRequest
    from takeback.contract.rules.revert import selection
    from takeback.control.cli.flows.seen_events import Shown
    from takeback.control.cli.output.run import conversation_tag, local_time, show_action, show_request
    from takeback.control.client.inspection import all_requests

    given = run_id
    async with session.open_run(given) as (operator, run_id):
        await _mention_earlier_run(session, operator, given)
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
    is_shared = len({checkpoint.conversation for checkpoint in journal.checkpoints} - {None}) > 1
    bare_target = selection.target_of(replica.state, ParsedRequest(command="rollback")).id
    marks = [(checkpoint.position, 0, checkpoint.public()) for checkpoint in journal.checkpoints]
    steps = [(action.position, 1, action.public()) for action in journal.actions]
    for _, is_action, item in sorted(marks + steps, key=lambda row: row[:2]):
        began = datetime.fromisoformat(item["startedAt" if is_action else "at"])
        while requests and datetime.fromisoformat(requests[0]["at"]) < began:
            show_request(screen, requests.popleft())
        if is_action:
            show_action(screen, item, is_shared)
            continue
        name = item["id"] if item["id"] == item["label"] else f"{item['id']} {item['label']}"
        target = "  <- a bare rollback returns here" if item["id"] == bare_target else ""
        whose = conversation_tag([item["conversation"]]) if is_shared and "conversation" in item else ""
        screen.line((f"checkpoint {name}", "bold yellow"), (f"{whose}  {local_time(item['at'])}{target}", "dim"))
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
    from takeback.control.cli.output.diff import show_diff, show_steps
    from takeback.control.preview.diffs import actions_of
    from takeback.control.preview.store_run import Replica

    async with session.open_run(run_id) as (operator, meant), session.replica(operator, meant) as replica:
        await _mention_earlier_run(session, operator, run_id)
        chosen = actions_of(replica, action, kind)
        if not isinstance(replica, Replica):
            return show_steps(session.screen, replica, [] if paths else chosen, stat, kind)
        show_diff(session.screen, replica, chosen, session.absolute(paths), stat)


@command("events", "takeback events --follow --json")
@follow_option
@run_option
async def events(session: "Session", follow: bool, run_id: str | None) -> None:
    """Print a run's contract events, one a line."""
    from takeback.control.cli.flows.seen_events import Shown
    from takeback.control.cli.output.run import show_event
    from takeback.control.client.operator import polling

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

    from takeback.control.cli.flows.seen_events import Shown
    from takeback.control.cli.output.stored_output import Spool
    from takeback.control.client.operator import polling
    from takeback.control.movable_runs import can_move
    from takeback.supervision.process.launch import is_over

    stored = None if run_id else session.newest_run()
    if stored is None or can_move(stored):
        async with session.open_run(run_id) as (operator, run_id):
            stored = await operator.stored_run(run_id)
    spool = Spool(stored.transcript if transcript and stored.spec.job else stored.output, session.screen)
    shown = Shown(session.home)
    if follow and stored.spec.job:
        from takeback.control.cli.flows.follow import Follower

        shown.note_output(stored.spec.run_id, datetime.now(UTC), has_ended=False)
        await Follower(session, stored, spool, shown=shown).follow()
        return
    async for _ in polling(slowest=0.1):
        at, has_ended = datetime.now(UTC), is_over(stored.recorder.head())
        spool.print_more(last=has_ended or not follow)
        if has_ended or not follow:
            break
    shown.note_output(stored.spec.run_id, at, has_ended)
