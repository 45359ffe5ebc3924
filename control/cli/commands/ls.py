"""`takeback ls`: list the runs."""

from typing import TYPE_CHECKING

import click

from takeback.contract.errors import TakebackError
from takeback.control.cli.options import command

if TYPE_CHECKING:
    from takeback.control.operations.session import Session


@command("ls", "takeback ls --needs-person", "takeback ls --query \"TakebackState = 'escalated'\"")
@click.option("--needs-person", is_flag=True, help="List only the runs that wait for a person.")
@click.option("--query", metavar="QUERY", help="List only the runs that match this Temporal visibility query.")
@click.option(
    "--limit", type=click.IntRange(1), metavar="N", default=100, show_default=True, help="List at most this many runs."
)
async def ls(session: "Session", needs_person: bool, query: str | None, limit: int) -> None:
    """List runs, newest first."""
    from takeback.contract.text import fitted, printable, some
    from takeback.control.output import state_words
    from takeback.control.output.run import local_time, short_folder

    screen = session.screen
    runs = []
    unreadable: dict[str, TakebackError] = {}
    if session.services.has_history:
        async with session.connect(worker=False) as operator:
            runs = await operator.runs(query, needs_person=needs_person, limit=limit, unreadable=unreadable)
    if unreadable and (screen.as_json or not runs):  # A script would take a partial list for the whole.
        raise next(iter(unreadable.values()))
    screen.result(runs)
    for reason in dict.fromkeys(error.reason for error in unreadable.values()):
        ids = [id for id, error in unreadable.items() if error.reason == reason]
        screen.warn(printable(f"Not listed: {some(ids)}. {reason}"))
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
